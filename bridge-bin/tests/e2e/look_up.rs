//! Finding earlier work by its words, its files and its project.

use bridge_testkit::{Scratch, Step};
use serde_json::{Value, json};

use crate::{
    shell::cli,
    world::{assert_failure, bridge, done, task, text},
};

fn task_ids(rows: &Value) -> Vec<&Value> {
    rows.as_array().unwrap().iter().map(|row| &row["taskId"]).collect()
}

#[tokio::test]
async fn tasks_are_found_by_words_file_time_and_project() {
    let scratch = Scratch::new();
    let (bridge, app) = (bridge(&scratch).start().await, scratch.project("app"));
    scratch.sh(&app, "git init -q; mkdir web ../app-old");
    let run = async |cwd, command: &str, answer: &str, more| {
        done(&bridge, task(cwd, [Step::bash(command), Step::say(answer)], more)).await["taskId"].take()
    };
    let (web, old) = (app.join("web"), app.with_file_name("app-old"));
    let login =
        run(&app, "mkdir src; touch src/login.rs", "Raised the login timeout. 修复了登录超时。", json!({}))
            .await;
    let cache =
        run(&app, "touch src/cache.rs", "Die GRÖSSE: evictOldEntries has a timeout.", json!({})).await;
    let between = jiff::Timestamp::now().to_string();
    let styles = run(&web, "touch site.css", "Styled.", json!({})).await;
    let copied =
        run(&app, "echo more > src/login.rs", "Worked in a copy.", json!({"isolation": "worktree"})).await;
    let beside = run(&old, "touch login.rs.bak", "Worked in a copy.", json!({})).await;

    for (filter, expected) in [
        (json!({"cwd": app}), vec![&copied, &styles, &cache, &login]),
        (json!({"cwd": web, "status": "done"}), vec![&styles]),
        (json!({"query": "TIMEOUT login"}), vec![&login]),
        (json!({"query": "grösse"}), vec![&cache]),
        (json!({"path": "login.rs"}), vec![&copied, &login]),
        (json!({"path": "app/web/site.css"}), vec![&styles]),
        (json!({"path": "work"}), vec![]),
        (json!({"path": "./src/"}), vec![&copied, &cache, &login]),
        (json!({"path": app.join("web/site.css")}), vec![&styles]),
        (json!({"since": between}), vec![&beside, &copied, &styles]),
    ] {
        let listed = bridge.call("task_list", filter.clone()).await;
        assert_eq!(
            (&listed["total"], task_ids(&listed["tasks"])),
            (&json!(expected.len()), expected),
            "{filter}"
        );
    }

    let search = async |arguments| bridge.call("session_search", arguments).await;
    for (query, expected) in
        [("timeouts of the logins", &login), ("登录为什么超时", &login), ("evicting entry", &cache)]
    {
        let found = search(json!({"query": query, "match": "words"})).await;
        assert_eq!(found["results"][0]["taskId"], *expected, "{found}");
    }
    let missed = search(json!({"query": "timeout login"})).await;
    assert!(
        missed["total"] == 0 && text(&missed["related"][0]["snippet"]).contains("login timeout"),
        "{missed}"
    );
    assert_eq!(search(json!({"query": "what about styles"})).await["related"][0]["taskId"], styles);
    assert_eq!(task_ids(&search(json!({"query": "in a copy", "cwd": app})).await["results"]), [&copied]);
    assert_failure(&search(json!({"query": "?!", "match": "words"})).await, "invalid-query", "no words");

    assert!(cli(&bridge, &["search", "login", "timeout"]).await.stdout.contains("Raised the login timeout"));
    assert!(cli(&bridge, &["search", "timeout", "login"]).await.stdout.starts_with("No exact match."));
    assert_eq!(cli(&bridge, &["search", "--words", "timeout", "login"]).await.code, Some(0));
}
