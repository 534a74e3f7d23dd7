use super::{Convert, Unfit, always_present, records};
use crate::grpc::proto;

records! {
    SendMessage = SendMessageRequest { tenant message configuration metadata };
    SendConfiguration = SendMessageConfiguration {
        accepted_output_modes task_push_notification_config history_length return_immediately
    };
    GetTask = GetTaskRequest { tenant id history_length };
    ListTasks = ListTasksRequest {
        tenant context_id status page_size page_token history_length status_timestamp_after include_artifacts
    };
    TaskPage = ListTasksResponse { tasks next_page_token page_size total_size };
    CancelTask = CancelTaskRequest { tenant id metadata };
    SubscribeToTask = SubscribeToTaskRequest { tenant id };
    GetExtendedAgentCard = GetExtendedAgentCardRequest { tenant };
    PushConfig = TaskPushNotificationConfig { tenant id task_id url token authentication };
    PushAuthentication = AuthenticationInfo { scheme credentials };
    PushConfigName = GetTaskPushNotificationConfigRequest { tenant task_id id };
    PushConfigName = DeleteTaskPushNotificationConfigRequest { tenant task_id id };
    ListPushConfigs = ListTaskPushNotificationConfigsRequest { tenant task_id page_size page_token };
    PushConfigPage = ListTaskPushNotificationConfigsResponse { configs next_page_token };
}

always_present!(SendConfiguration = SendMessageConfiguration);
