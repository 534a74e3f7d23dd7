//! The four operations on push configs, which live in their task's head.

use weave_a2a::{
    Error, ErrorKind, ListPushConfigs, PushConfig, PushConfigName, PushConfigPage, Secret, TaskId,
};

use super::Engine;
use crate::{
    Executor, Webhooks,
    log::{Head, Webhook},
};

const MAX_PER_TASK: usize = 10;

impl<E: Executor> Engine<E> {
    pub(super) async fn create_push_config(
        &self,
        owner: &str,
        config: PushConfig,
        is_v0_3: bool,
    ) -> Result<PushConfig, Error> {
        let task = config.task_id.clone().unwrap_or_default();
        let webhook = self.webhook(config, is_v0_3)?;
        let answer = shown(&webhook, &task);
        let register = move |head: &mut Head| {
            // A caller cannot help it if the task ends first, and must still hear of that.
            let position = if head.state.is_terminal() { head.latest_event } else { head.length };
            head.register(webhook.clone(), position)
        };
        self.amend(owner, task, register).await.map(|()| answer)
    }

    pub(super) async fn get_push_config(
        &self,
        owner: &str,
        name: PushConfigName,
    ) -> Result<PushConfig, Error> {
        self.webhooks()?;
        let head = self.0.tasks.head(owner, &name.task_id).await?;
        let found = head.webhook(&name.id).map(|webhook| shown(webhook, &head.id));
        found.ok_or_else(|| Error::new(ErrorKind::TaskNotFound, "the task has no such push config"))
    }

    pub(super) async fn list_push_configs(
        &self,
        owner: &str,
        list: ListPushConfigs,
    ) -> Result<PushConfigPage, Error> {
        self.webhooks()?;
        let head = self.0.tasks.head(owner, &list.task_id).await?;
        if !list.page_token.is_empty() && head.webhook(&list.page_token).is_none() {
            return Err(Error::invalid_field(
                "pageToken",
                "is not one that this agent gave out, or its config is gone",
            ));
        }
        let mut page = PushConfigPage::default();
        let from_token = head.webhooks.iter().filter(|webhook| webhook.config.id >= list.page_token);
        page.configs = from_token.map(|webhook| shown(webhook, &head.id)).collect();
        if let Some(size) = list.page_size.filter(|size| *size > 0) {
            page.next_page_token =
                page.configs.get(size as usize).map(|next| next.id.clone()).unwrap_or_default();
            page.configs.truncate(size as usize);
        }
        Ok(page)
    }

    pub(super) async fn delete_push_config(&self, owner: &str, name: PushConfigName) -> Result<(), Error> {
        self.webhooks()?;
        let delete = move |head: &mut Head| {
            head.webhooks.retain(|webhook| webhook.config.id != name.id);
            Ok(())
        };
        self.amend(owner, name.task_id, delete).await
    }

    async fn amend(
        &self,
        owner: &str,
        task: TaskId,
        change: impl Fn(&mut Head) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let (engine, owner) = (self.clone(), owner.to_owned());
        self.to_completion(async move {
            loop {
                let mut write = engine.0.tasks.head(&owner, &task).await?.appending([])?;
                change(&mut write.head)?;
                if engine.commit(write).await?.is_some() {
                    return Ok(());
                }
            }
        })
        .await
    }

    /// Checks a config and gives it an ID.
    pub(super) fn webhook(&self, mut config: PushConfig, is_v0_3: bool) -> Result<Webhook, Error> {
        self.webhooks()?.check(&config)?;
        if config.id.is_empty() {
            config.id = TaskId::generate().to_string();
        }
        (config.task_id, config.tenant) = (None, String::new());
        Ok(Webhook { config, is_v0_3, position: 0, retry: None })
    }

    pub(super) fn webhooks(&self) -> Result<&dyn Webhooks, Error> {
        let unsupported =
            || Error::new(ErrorKind::PushNotificationNotSupported, "this agent has no webhooks");
        self.0.executor.webhooks().ok_or_else(unsupported)
    }
}

impl Head {
    pub(super) fn webhook(&self, id: &str) -> Option<&Webhook> {
        self.webhooks.iter().find(|webhook| webhook.config.id == id)
    }

    /// Adds a webhook for the entries after `position`. One that replaces another takes over its backlog.
    pub(super) fn register(&mut self, webhook: Webhook, position: u64) -> Result<(), Error> {
        match self.webhooks.binary_search_by(|known| known.config.id.cmp(&webhook.config.id)) {
            Ok(index) => {
                self.webhooks[index] = Webhook { position: self.webhooks[index].position, ..webhook }
            }
            Err(_) if self.webhooks.len() >= MAX_PER_TASK => {
                return Err(Error::invalid_field(
                    "id",
                    format!("a task has at most {MAX_PER_TASK} push configs"),
                ));
            }
            Err(index) => self.webhooks.insert(index, Webhook { position, ..webhook }),
        }
        Ok(())
    }
}

/// Credentials are never read back.
fn shown(webhook: &Webhook, task: &TaskId) -> PushConfig {
    let mut config = webhook.config.clone();
    config.task_id = Some(task.clone());
    config.token = Secret::default();
    if let Some(authentication) = &mut config.authentication {
        authentication.credentials = Secret::default();
    }
    config
}
