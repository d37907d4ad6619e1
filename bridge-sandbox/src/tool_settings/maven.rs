//! Maven's `settings.xml`, and the way to the sandbox's proxy for Maven and Gradle.

use roxmltree::{Document, Node};

use super::{reader::Reader, tools::MAVEN};

pub fn read(reader: &mut Reader) {
    let kept = clean_file(reader, "~/.m2/settings.xml").unwrap_or_default();
    // The installation's own file is visible as it is, but it may name mirrors too.
    let installations = ["maven-home", "m2-home"].map(|variable| reader.path_in_variable(variable));
    let files = installations.iter().flatten().map(|home| format!("{}/conf/settings.xml", home.display()));
    for file in files.chain(["/etc/maven/settings.xml".into()]) {
        clean_file(reader, &file);
    }

    let port = reader.source.proxy_port;
    let proxies = ["http", "https"].map(|protocol| {
        format!(
            "<proxy><id>sandbox-{protocol}</id><protocol>{protocol}</protocol>\
             <host>127.0.0.1</host><port>{port}</port></proxy>\n"
        )
    });
    let text = format!("<settings>\n{kept}<proxies>\n{}</proxies>\n</settings>\n", proxies.concat());
    reader.append(&reader.folders.place("~/.m2/settings.xml"), &text);
    let options = ["http", "https"]
        .map(|protocol| format!("-D{protocol}.proxyHost=127.0.0.1 -D{protocol}.proxyPort={port}"));
    reader.settings.env.insert("GRADLE_OPTS".into(), options.join(" "));
}

fn clean_file(reader: &mut Reader, place: &str) -> Option<String> {
    let text = reader.text(&reader.folders.place(place))?;
    clean_children(reader, "", Document::parse(text.trim_start()).ok()?.root_element())
}

fn clean_children(reader: &mut Reader, key: &str, parent: Node) -> Option<String> {
    let mut clean = String::new();
    for element in parent.children().filter(Node::is_element) {
        let name = element.tag_name().name();
        // Maven ships a blocked mirror at http://0.0.0.0/, which must not open this machine's port 80.
        let is_blocked = element.children().any(|it| it.has_tag_name("blocked") && it.text() == Some("true"));
        if is_blocked || matches!(name, "servers" | "proxies" | "properties") {
            continue;
        }
        let key = format!("{key}{name}");
        let content = if element.first_element_child().is_some() {
            clean_children(reader, &format!("{key}."), element).map(|children| format!("\n{children}"))
        } else {
            let text: String =
                element.children().filter(Node::is_text).filter_map(|node| node.text()).collect();
            let kept = reader.keep(&MAVEN, &key, text.trim());
            kept.map(|text| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
        };
        match content {
            Some(content) => clean += &format!("<{name}>{content}</{name}>\n"),
            // A mirror or a repository without its URL would make Maven refuse the whole file.
            None if name == "url" => return None,
            None => {}
        }
    }
    (!clean.is_empty()).then_some(clean)
}
