//! Accepting connections, reading the head of an HTTP request, and joining two connections.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpStream},
    thread,
    time::Duration,
};

use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice};

const PIPE_BYTES: usize = 1 << 20;
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 128;
/// Accepting fails when descriptors run out, and a retry at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Serves each connection on a thread of its own, until the listener is shut down.
pub fn serve_each<C: Send + 'static>(
    incoming: impl Iterator<Item = io::Result<C>>,
    serve: impl Fn(C) + Clone + Send + 'static,
) {
    for accepted in incoming {
        let serve = serve.clone();
        match accepted.and_then(|connection| thread::Builder::new().spawn(move || serve(connection))) {
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => thread::sleep(ACCEPT_PAUSE),
        }
    }
}

/// The start of an HTTP request.
pub struct Head {
    pub method: String,
    pub target: String,
    /// Names are in lower case.
    pub headers: Vec<(String, Vec<u8>)>,
    /// All that has been read: the head, and maybe more.
    pub bytes: Vec<u8>,
    pub length: usize,
}

pub fn read_head(mut client: &TcpStream) -> io::Result<Head> {
    let (mut bytes, mut chunk) = (Vec::new(), [0; 4096]);
    while bytes.len() < MAX_HEAD_BYTES {
        match client.read(&mut chunk)? {
            0 => break,
            size => bytes.extend(&chunk[..size]),
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        if let httparse::Status::Complete(length) = request.parse(&bytes).map_err(io::Error::other)? {
            let headers =
                request.headers.iter().map(|it| (it.name.to_lowercase(), it.value.to_vec())).collect();
            let [method, target] = [request.method, request.path].map(|it| it.unwrap_or_default().to_owned());
            return Ok(Head { method, target, headers, bytes, length });
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}

/// Answers with a status, such as `403 Forbidden`, and a line of text.
pub fn respond(mut client: &TcpStream, status: &str, text: &str) -> io::Result<()> {
    let headers =
        format!("content-type: text/plain\r\ncontent-length: {}\r\nconnection: close", text.len() + 1);
    client.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{text}\n").as_bytes())
}

/// Passes bytes both ways until both sides have ended.
pub fn join(one: &TcpStream, other: &TcpStream) -> io::Result<()> {
    one.set_nodelay(true).and_then(|()| other.set_nodelay(true))?;
    let pass = |from: &TcpStream, to: &TcpStream| {
        let how = if splice_all(from, to).is_ok() { Shutdown::Write } else { Shutdown::Both };
        let _ = to.shutdown(how);
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || pass(one, other))?;
        pass(other, one);
        Ok(())
    })
}

/// Copies one way by `splice`, so that the bytes stay in the kernel.
fn splice_all(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    let (pipe_out, pipe_in) = io::pipe()?;
    // Past the user's allowance the pipe keeps its usual size, which is only slower.
    let _ = fcntl_setpipe_size(&pipe_in, PIPE_BYTES);
    loop {
        let mut waiting = splice(from, None, &pipe_in, None, PIPE_BYTES, SpliceFlags::MOVE)?;
        if waiting == 0 {
            return Ok(());
        }
        while waiting > 0 {
            waiting -= splice(&pipe_out, None, to, None, waiting, SpliceFlags::MOVE)?;
        }
    }
}
