//! Named points at which a reply waits for the test.

use std::collections::HashMap;

use tokio::sync::watch;

#[derive(Default)]
pub(super) struct Gates(watch::Sender<HashMap<String, Gate>>);

#[derive(Default)]
struct Gate {
    open: bool,
    held: usize,
}

/// Counts a call as held until it passes or its caller hangs up.
struct Held<'a>(&'a Gates, &'a str);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.change(self.1, |gate| gate.held -= 1);
    }
}

impl Gates {
    pub fn open(&self, name: &str) {
        self.change(name, |gate| gate.open = true);
    }

    pub async fn pass(&self, name: &str) {
        self.change(name, |gate| gate.held += 1);
        let _held = Held(self, name);
        self.until(name, |gate| gate.open).await;
    }

    pub async fn holding(&self, name: &str) {
        self.until(name, |gate| gate.held > 0).await;
    }

    fn change(&self, name: &str, change: impl FnOnce(&mut Gate)) {
        self.0.send_modify(|gates| change(gates.entry(name.to_owned()).or_default()));
    }

    async fn until(&self, name: &str, holds: impl Fn(&Gate) -> bool) {
        self.0.subscribe().wait_for(|gates| gates.get(name).is_some_and(&holds)).await.unwrap();
    }
}
