//! A web server on loopback for the files of one folder: a package index, a download, or a user's proxy.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
};

/// It serves until the test's process ends.
#[derive(Clone)]
pub struct FileServer {
    port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl FileServer {
    /// A folder is served as a page of links. Asked as a proxy, it serves the same files for every host.
    pub fn start(root: &Path) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let (serving, root) = (server.clone(), root.to_owned());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, root) = (serving.clone(), root.clone());
                thread::spawn(move || server.serve(client, root));
            }
        });
        server
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its address, without a final slash.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The method and target of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }

    fn serve(&self, mut client: TcpStream, root: PathBuf) -> io::Result<()> {
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some([method, target]) =
            head.first().and_then(|line| line.split(' ').collect::<Vec<_>>().first_chunk().copied())
        else {
            return Ok(());
        };
        self.requests.lock().unwrap().push(format!("{method} {target}"));
        let mut respond = |status: &str, kind: &str, length: u64| {
            write!(client, "HTTP/1.1 {status}\r\ncontent-type: {kind}\r\ncontent-length: {length}\r\n")?;
            write!(client, "cache-control: max-age=600\r\nconnection: close\r\n\r\n")
        };
        let url = reqwest::Url::parse(&self.url()).and_then(|base| base.join(target));
        let path = root.join(url.as_ref().map_or("", |url| url.path().trim_start_matches('/')));
        if let Ok(entries) = fs::read_dir(&path) {
            let names = entries.flatten().map(|entry| entry.file_name().into_string().unwrap());
            let page: String = names.map(|name| format!("<a href=\"{name}\">{name}</a>\n")).collect();
            respond("200 OK", "text/html", page.len() as u64)?;
            return client.write_all(page.as_bytes());
        }
        let Ok(mut file) = File::open(&path) else { return respond("404 Not Found", "text/plain", 0) };
        respond("200 OK", "application/json", file.metadata()?.len())?;
        if method != "HEAD" {
            io::copy(&mut file, &mut client)?;
        }
        Ok(())
    }
}
