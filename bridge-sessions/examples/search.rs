//! Searches a Harness home: `cargo run -p hermes-dsh-sessions --example search -- ~/.dsh /tmp/index login`

use std::path::Path;

use bridge_sessions::{History, Query, Scope};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [home, index, text] = &arguments[..] else {
        return Err("usage: search DSH_HOME INDEX_FOLDER TEXT".into());
    };
    let history = History::new(Path::new(home).join("sessions"), index.into());
    let found = history.search(&Query::literal(text)?, &Scope::default(), 0..10);
    println!("{} sessions match", found.total);
    for hit in found.hits {
        println!("{:?}: {:?}", hit.session.header.id.as_str(), hit.snippet);
    }
    Ok(())
}
