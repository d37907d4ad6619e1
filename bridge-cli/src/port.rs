//! The TCP port.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use bridge_api::{ErrorCode, Failure};
use bridge_mcp::Access;
use tokio::net::TcpListener;

use crate::{
    settings::Settings,
    state::{StateDir, TOKEN},
};

/// The port that the server listens on.
pub struct Port {
    /// Its socket.
    pub listener: TcpListener,
    /// Who may use it.
    pub access: Access,
    /// Its number, which the system chose if the setting is 0.
    pub number: u16,
    /// Where a client on this machine finds MCP.
    pub url: String,
}

/// Opens the port, and makes the token if there is none yet. `None` with `http: false`.
pub async fn listen(settings: &Settings, state: StateDir<'_>) -> Result<Option<Port>, Failure> {
    if !settings.http {
        return Ok(None);
    }
    let listener = bind(settings).await?;
    let address = reachable(listener.local_addr().map_err(|error| cannot_listen(settings, &error))?);
    let token = match &settings.auth_token.0 {
        Some(token) => token.clone(),
        None => {
            let token = state.token()?;
            tracing::info!("the token is in {}", state.0.join(TOKEN).display());
            token
        }
    };
    let mut hosts = settings.allowed_hosts.clone();
    hosts.extend(address.to_string().try_into().ok());
    let access = Access { token, hosts, origins: settings.allowed_origins.clone() };
    Ok(Some(Port {
        listener,
        access,
        number: address.port(),
        url: format!("http://{address}{}", bridge_mcp::PATH),
    }))
}

pub(crate) async fn bind(settings: &Settings) -> Result<TcpListener, Failure> {
    let host = settings.host.trim_matches(['[', ']']);
    TcpListener::bind((host, settings.port)).await.map_err(|error| cannot_listen(settings, &error))
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

fn cannot_listen(settings: &Settings, error: &io::Error) -> Failure {
    let address = format!("{}:{}", settings.host, settings.port);
    if error.kind() == io::ErrorKind::AddrInUse {
        let fix = "stop that program, or choose another port in the settings or with `serve --port`";
        return Failure::new(
            ErrorCode::PortInUse,
            "port in use",
            address,
            "another program listens there",
            fix,
        );
    }
    Failure::new(ErrorCode::CannotListen, "cannot listen", address, error, "check the settings host and port")
}
