//! Shows what an agent would see: `cargo run -p hermes-dsh-fs-jail --example browse -- ROOT PATH`

use bridge_fs_jail::{Folders, Jail, Kind, PageRequest, SensitiveNames, names};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [root, path] = &arguments[..] else { return Err("usage: browse ROOT PATH".into()) };
    let folders = Folders::new(std::env::home_dir().unwrap_or_default(), vec![root.into()], vec![])?;
    let (jail, path) = (Jail::new(folders, SensitiveNames::new(["*.sqlite"])?), names::parse(path));

    if jail.stat(&path)?.1.is_some_and(|found| found.kind == Kind::Dir) {
        jail.list(&path, 2, 0..200)?
            .entries
            .iter()
            .for_each(|entry| println!("{:?}", names::show(&entry.name)));
    } else {
        jail.read(&path, PageRequest::default())?.lines.iter().for_each(|line| println!("{line:?}"));
    }
    Ok(())
}
