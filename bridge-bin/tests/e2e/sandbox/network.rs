//! The host's ports and sockets are closed, and the proxy lets through only the hosts in force.

use std::{
    fs,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
};

use bridge_testkit::{FileServer, Scratch, Step};
use serde_json::json;

use super::{output_of, play, result};
use crate::world::{assert_failure, bridge, respond, settled, submit, task, text};

fn site(scratch: &Scratch) -> FileServer {
    let root = scratch.project("site");
    fs::write(root.join("page"), "served").unwrap();
    FileServer::start(&root)
}

fn connect(address: &str) -> String {
    format!(
        r#"python3 -c "import socket; socket.socket(socket.AF_UNIX).connect('{address}'); print('answered')" 2>/dev/null"#
    )
}

#[tokio::test]
async fn no_port_or_socket_of_the_host_answers_unless_the_settings_name_it() {
    let scratch = Scratch::new();
    let (app, site, allowed) = (scratch.project("app"), site(&scratch), scratch.project("run").join("db"));
    let name = scratch.root().file_name().unwrap().to_str().unwrap();
    let _listeners = [
        UnixListener::bind(app.join("in-project")).unwrap(),
        UnixListener::bind(&allowed).unwrap(),
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap(),
    ];
    let bridge =
        bridge(&scratch).settings(json!({"agent": {"sockets": [allowed], "hosts": ["*"]}})).start().await;
    let harness = bridge.harness_link().await;
    let sockets =
        ["in-project", &format!("\\0{name}"), bridge.state_dir().join("bridge.sock").to_str().unwrap()]
            .map(connect);
    let urls =
        [site.url(), bridge.url().replace("/mcp", "/healthz"), harness[..harness.find('?').unwrap()].into()];
    let ports = urls.map(|url| format!("curl -sf {url}; curl -sf --noproxy '' {url}"));
    let own = r#"python3 -c "import socket; a, b = [socket.socket(socket.AF_UNIX) for _ in 'ab']; a.bind('own'); a.listen(); b.connect('own'); print('own')""#;
    let command = format!(
        "{}; {}; {own}; {}",
        sockets.join("; "),
        ports.join("; "),
        connect(allowed.to_str().unwrap())
    );

    let seen = output_of(&bridge, &app, &command, json!({})).await;
    assert_eq!(seen.split("\n\n[sandbox").next().unwrap().trim(), "own\nanswered");
    assert_eq!(site.requests(), [""; 0]);
    for url in [bridge.url(), harness] {
        let own_port = format!("localhost:{}", reqwest::Url::parse(&url).unwrap().port().unwrap());
        let refused = bridge.call("agent_run", task(&app, [], json!({"hosts": [own_port]}))).await;
        assert_failure(&refused, "host-not-grantable", &own_port);
    }
}

#[tokio::test]
async fn an_unlisted_host_costs_one_approval_and_then_works_for_the_checks_too() {
    let scratch = Scratch::new();
    let (app, database, upstream) = (scratch.project("app"), site(&scratch), site(&scratch));
    let bridge =
        bridge(&scratch).env("HTTP_PROXY", upstream.url()).env("NO_PROXY", "127.0.0.1").start().await;
    let fetch = format!("curl -sSf http://docs.example.test/page {}/page", database.url());
    let ask = Step::tool(
        "request_access",
        json!({"hosts": ["docs.example.test", format!("localhost:{}", database.port())]}),
    );
    let steps = [Step::bash(&fetch), ask.clone(), ask, Step::bash(&fetch), Step::say("Done.")];

    let asking = bridge.call("agent_run", task(&app, steps, json!({"checks": [fetch]}))).await;
    assert_eq!(asking["pending"][0]["toolName"], "request_access", "{asking}");
    assert!(upstream.requests().is_empty() && database.requests().is_empty());
    respond(&bridge, &asking, "allowed-once").await;
    let reply = &settled(&bridge, &asking["taskId"]).await["result"];
    assert!(result(reply, 0).contains(r#"request_access, hosts: ["docs.example.test"]"#), "{reply}");
    assert_eq!([result(reply, 3), text(&reply["checks"][0]["output"])], ["servedserved"; 2]);
    assert_eq!(
        (&reply["refused"], &upstream.requests()[0]),
        (&json!(null), &"GET http://docs.example.test/page".into())
    );

    // The next task in that session starts without the grant.
    let failed = bridge
        .call("agent_run", task(&app, [], json!({"checks": ["curl -sf http://docs.example.test/page"]})))
        .await;
    assert_eq!(failed["sessionId"], reply["sessionId"]);
    assert_failure(&failed, "check-failed", r#"hosts: ["docs.example.test"]"#);
    assert_eq!([&failed["refused"][0]["kind"], &failed["refused"][0]["what"]], ["host", "docs.example.test"]);
    assert_eq!(
        output_of(&bridge, &app, "curl -s http://a.example.test/page", json!({"hosts": ["*.example.test"]}))
            .await,
        "served"
    );
}

#[tokio::test]
async fn tunnels_go_through_the_users_proxy_and_web_fetch_obeys_the_list() {
    let scratch = Scratch::new();
    let (app, upstream) = (scratch.project("app"), site(&scratch));
    let settings = json!({"agent": {"hosts": ["listed.example.test"]}});
    let bridge = bridge(&scratch)
        .settings(settings)
        .env("ALL_PROXY", upstream.url())
        .env("NO_PROXY", "127.0.0.1")
        .start()
        .await;
    let steps = [
        Step::bash("curl -s https://listed.example.test/; curl -s https://pypi.org/"),
        Step::tool("web_fetch", json!({"url": "http://unlisted.example.test/page"})),
    ];
    let reply = play(&bridge, &app, steps, json!({})).await;
    assert_eq!(upstream.requests(), ["CONNECT listed.example.test:443"]);
    assert_eq!(
        [&reply["refused"][0]["what"], &reply["refused"][1]["what"]],
        ["pypi.org", "unlisted.example.test"]
    );
}

#[tokio::test]
async fn refused_lists_an_approval_that_was_rejected_or_that_nobody_answered() {
    let scratch = Scratch::new();
    let app = scratch.project("app");
    let ask = Step::tool("request_access", json!({"hosts": ["a.example.test"]}));
    let patient = bridge(&scratch).start().await;
    let asking = patient.call("agent_run", task(&app, [ask, Step::say("Done.")], json!({}))).await;
    let refused = &respond(&patient, &asking, "rejected").await["task"]["result"]["refused"][0];
    assert!(
        refused["why"] == "it was rejected" && text(&refused["what"]).contains("a.example.test"),
        "{refused}"
    );
    drop(patient);

    let hasty = bridge(&scratch).settings(json!({"approvalTimeoutMs": 200})).start().await;
    let reply = play(&hasty, &app, [Step::escalated_bash("git push")], json!({"onApproval": "wait"})).await;
    assert_eq!(
        reply["refused"],
        json!([{"kind": "approval", "what": "git push", "why": "nobody answered in time"}])
    );
}

#[tokio::test]
async fn under_a_lowered_ceiling_only_the_settings_open_local_hosts() {
    let scratch = Scratch::new();
    let settings =
        json!({"maxSandbox": "workspace-write", "agent": {"hosts": ["localhost:5432", "localhost:80"]}});
    let (bridge, app) = (bridge(&scratch).settings(settings).start().await, scratch.project("app"));
    for host in ["*", "localhost:6379", "10.0.0.1", "https://a.example/x"] {
        let refused = bridge.call("agent_run", task(&app, [], json!({"hosts": [host]}))).await;
        assert_failure(&refused, "host-not-grantable", host);
    }
    let ask = Step::tool("request_access", json!({"hosts": ["localhost:6379"]}));
    let listening = Step::bash("grep -c ':0050 .* 0A ' /proc/net/tcp");
    let reply =
        play(&bridge, &app, [ask, listening], json!({"hosts": ["localhost:5432", "a.example"]})).await;
    assert!(result(&reply, 0).contains("only the settings") && result(&reply, 1) == "1", "{reply}");
}

#[tokio::test]
async fn tasks_serve_on_one_port_number_and_each_server_has_a_url_until_it_is_cancelled() {
    let scratch = Scratch::new();
    let bridge = bridge(&scratch).start().await;
    let fetch = "curl -s --retry 100 --retry-delay 1 --retry-connrefused localhost:8123/name";
    let mut ids = Vec::new();
    for name in ["one", "two"] {
        let steps =
            [Step::bash(format!("printf {name} > name; python3 -m http.server 8123 &")), Step::bash(fetch)];
        ids.push((
            name,
            submit(&bridge, task(&scratch.project(name), steps, json!({"checks": [fetch]}))).await,
        ));
    }
    for (name, id) in &ids {
        let reply = settled(&bridge, id).await["result"].take();
        assert_eq!([result(&reply, 1), text(&reply["checks"][0]["output"])], [*name; 2], "{reply}");
        let url = text(&reply["background"][0]["url"]);
        assert!(url.starts_with(&format!("http://{}.localhost:", text(id))), "{reply}");
        let curl = |url: &str| scratch.sh(scratch.root(), &format!("curl -sf {url}name || echo failed"));
        assert_eq!(curl(url), *name);
        assert_eq!(curl(&url.replace(&format!("{}.", text(id)), "")), "failed\n");

        let cancel = async || bridge.call("task_cancel", json!({"taskId": id})).await;
        assert_eq!(cancel().await, json!({"ok": true, "status": "done", "was": "done"}));
        assert_eq!(curl(url), "failed\n");
        assert_eq!(cancel().await["code"], "already-finished");
    }
}

#[tokio::test]
async fn a_check_that_misses_a_local_server_names_hosts_and_any_address_means_the_sandboxs_own() {
    let scratch = Scratch::new();
    let (bridge, database) = (bridge(&scratch).start().await, site(&scratch));
    let check = format!("curl -sS http://0.0.0.0:{}/page", database.port());
    let failed =
        bridge.call("agent_run", task(&scratch.project("app"), [], json!({"checks": [check]}))).await;
    assert_failure(&failed, "check-failed", r#"hosts: ["localhost:PORT"]"#);
    assert_eq!((&failed["refused"], database.requests().len()), (&json!(null), 0));
}
