//! The kit against the real Hermes.

use bridge_testkit::{Hermes, Step};
use serde_json::json;

#[tokio::test]
async fn hermes_plays_a_script_whose_second_call_uses_the_first_result() {
    let run = Hermes::new()
        .run([
            Step::tool("terminal", json!({"command": r#"echo '{"word":"marigold"}'"#})),
            Step::tool("terminal", json!({"command": "echo got-$last:word"})),
            Step::say("Finished."),
        ])
        .await;
    assert!(run.tools.iter().any(|tool| tool == "terminal"), "{run:?}");
    assert!(matches!(&run.results[..], [_, second] if second.contains("got-marigold")), "{run:?}");
    assert_eq!(run.output.trim(), "Finished.");
}
