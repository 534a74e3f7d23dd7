use serde_json::{Value, json};

use super::Process;

/// One page in Chromium. `at` is a Playwright selector, and a method that takes one waits for its element.
pub(crate) struct Browser(Process);

impl Browser {
    pub(crate) fn start() -> Self {
        Self(Process::start(&mut Process::browser()))
    }

    pub(crate) async fn open(&mut self, url: &str) {
        self.perform(json!({"do": "open", "with": url})).await;
    }

    pub(crate) async fn address(&mut self) -> String {
        self.perform(json!({"do": "address"})).await.as_str().unwrap().into()
    }

    pub(crate) async fn click(&mut self, at: &str) {
        self.perform(json!({"do": "click", "at": at})).await;
    }

    /// Clicks, and clicks at the same place again as soon as another element or label is there.
    pub(crate) async fn click_twice(&mut self, at: &str) {
        self.perform(json!({"do": "click twice", "at": at})).await;
    }

    /// Opens a link with the middle button, and goes on in the new tab.
    pub(crate) async fn click_into_a_tab(&mut self, at: &str) {
        self.perform(json!({"do": "click into a tab", "at": at})).await;
    }

    pub(crate) async fn open_a_tab(&mut self, url: &str) {
        self.perform(json!({"do": "open a tab", "with": url})).await;
    }

    pub(crate) async fn resize(&mut self, width: u32) {
        self.perform(json!({"do": "resize", "with": width.to_string()})).await;
    }

    pub(crate) async fn choose(&mut self, at: &str, label: &str) {
        self.perform(json!({"do": "choose", "at": at, "with": label})).await;
    }

    /// The text of whatever reaches past the sides of the elements there. Does not wait.
    pub(crate) async fn overflowing(&mut self, at: &str) -> Value {
        self.perform(json!({"do": "overflowing", "at": at})).await
    }

    pub(crate) async fn reload(&mut self) {
        self.perform(json!({"do": "reload"})).await;
    }

    pub(crate) async fn go_back(&mut self) {
        self.perform(json!({"do": "back"})).await;
    }

    /// What is typed in the field there.
    pub(crate) async fn value(&mut self, at: &str) -> String {
        self.perform(json!({"do": "value", "at": at})).await.as_str().unwrap().into()
    }

    pub(crate) async fn fill(&mut self, at: &str, text: &str) {
        self.perform(json!({"do": "fill", "at": at, "with": text})).await;
    }

    pub(crate) async fn press(&mut self, at: &str, key: &str) {
        self.perform(json!({"do": "press", "at": at, "with": key})).await;
    }

    /// The text that a person sees there.
    pub(crate) async fn read(&mut self, at: &str) -> String {
        self.perform(json!({"do": "read", "at": at})).await.as_str().unwrap().into()
    }

    /// Does not wait.
    pub(crate) async fn count(&mut self, at: &str) -> u64 {
        self.perform(json!({"do": "count", "at": at})).await.as_u64().unwrap()
    }

    /// Gives the page's uncaught errors, dialogs, breaches of its content policy and requests to other hosts.
    pub(crate) async fn close(&mut self) -> Value {
        self.perform(json!({"do": "close"})).await
    }

    async fn perform(&mut self, command: Value) -> Value {
        let mut report = self.0.ask(command.clone()).await;
        assert!(report["error"].is_null(), "{command}: {report:#}");
        report["result"].take()
    }
}
