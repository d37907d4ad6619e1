//! A TCP relay on loopback whose connections can be cut.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

pub struct Proxy {
    pub port: u16,
    relays: Arc<Mutex<JoinSet<std::io::Result<()>>>>,
}

impl Proxy {
    pub async fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), relays: Arc::default() };
        let relays = Arc::clone(&proxy.relays);
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                relays.lock().spawn(async move {
                    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
                    copy_bidirectional(&mut client, &mut server).await.map(drop)
                });
            }
        });
        proxy
    }

    /// Drops every open connection. New ones still get through.
    pub fn cut(&self) {
        self.relays.lock().abort_all();
    }
}
