//! The file tools over HTTP, beside the reference filesystem server over its stdio.

use std::{fs, path::Path};

use bridge_testkit::{Bridge, Scratch, install};
use serde_json::json;

use crate::{
    measure::{duel, table},
    wire::Wire,
};

const PEER: &str = "@modelcontextprotocol/server-filesystem@2026.8.31";

fn line(number: usize) -> String {
    format!("    let value_{number} = compute(\"input\", {number});\n")
}

pub async fn run(binary: &Path) {
    let scratch = Scratch::new();
    let (root, many) = (scratch.project("root"), scratch.project("root/many"));
    fs::write(root.join("small"), (1..=50).map(line).collect::<String>()).unwrap();
    fs::write(root.join("large"), (1..=2_000_000).map(line).collect::<String>()).unwrap();
    (0..1000)
        .for_each(|number| fs::write(many.join(format!("module_{number:04}.rs")), line(number)).unwrap());
    let bridge = Bridge::builder(binary, &scratch).settings(json!({"workspaceRoots": [root]})).start().await;
    bridge.call("preset_list", json!({})).await;
    let mut server = scratch.command(install::npm(PEER).join(".bin/mcp-server-filesystem"));
    server.arg(&root);
    let (mut peer, mut bridge_wire) = (Wire::stdio(server).await, Wire::to_bridge(&bridge).await);

    table("Files", &["", "Bridge", "server-filesystem", "Times faster", "Target"]);
    let row = |name: &str, (ours, theirs): (f64, f64)| {
        println!("| {name} | {ours:.3} ms | {theirs:.3} ms | {:.1} | 3 |", theirs / ours)
    };
    // The peer reads only from either end, so a page further in costs it all the lines before.
    for (name, file, offset, last, rounds) in [
        ("A file of 50 lines", "small", 1, 50, 3000),
        ("The first 400 lines of 100 MB", "large", 1, 400, 1000),
        ("400 lines from line 50,000 of it", "large", 50_000, 50_399, 30),
    ] {
        let (path, expected) = (root.join(file), format!("value_{last} "));
        let (ours, mut theirs) = (json!({"path": path, "offset": offset}), json!({"path": path}));
        if file == "large" {
            theirs["head"] = last.into();
        }
        let read = async || assert!(bridge_wire.call("fs_read", &ours).await.contains(&expected));
        row(
            name,
            duel(rounds, read, async || {
                assert!(peer.call("read_text_file", &theirs).await.contains(&expected))
            })
            .await,
        );
    }
    let every_page = async || {
        let mut offset = 0;
        loop {
            let page =
                bridge_wire.call("fs_list", &json!({"path": many, "limit": 1000, "offset": offset})).await;
            let Some((_, next)) = page.split_once("\"nextOffset\":") else {
                break assert!(page.contains("module_0999.rs"));
            };
            offset = next.split(',').next().unwrap().parse().unwrap();
        }
    };
    let listed = json!({"path": many});
    let whole =
        async || assert!(peer.call("list_directory_with_sizes", &listed).await.contains("module_0999.rs"));
    row("1,000 entries with sizes, all pages", duel(200, every_page, whole).await);
}
