//! The server, and the graph as a resource whose subscribers hear of every process's changes.

use std::pin::pin;

use futures::{StreamExt, TryStreamExt, stream};
use leasehold::rmcp_3::with_reports;
use leasehold::{Database, Error, Result};
use rmcp::handler::server::tool::ToolRouter;
use rmcp::model::{
    Implementation, ListResourcesResult, PaginatedRequestParams, ReadResourceRequestParams,
    ReadResourceResponse, ReadResourceResult, Resource, ResourceContents,
    ResourceUpdatedNotificationParam, ServerCapabilities, ServerConfig, SubscribeRequestParams,
    SubscriptionFilter, UnsubscribeRequestParams,
};
use rmcp::service::{RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler, tool_handler};
use tokio::sync::watch;

use crate::graph::{Cursor, Graph};
use crate::log;

const URI: &str = "memory://knowledge-graph";
const MIME_TYPE: &str = "application/json";

pub struct Server {
    pub db: Database,
    pub graph: Graph,
    tools: ToolRouter<Self>,
    started_at: Cursor,
    /// A send ends the task that `resources/subscribe` started.
    unsubscribe: watch::Sender<()>,
}

impl Server {
    pub async fn new(db: Database, graph: Graph) -> Result<Self> {
        let (tools, started_at) = (with_reports(Self::tools()), graph.cursor().await?);
        Ok(Self { db, graph, tools, started_at, unsubscribe: watch::Sender::new(()) })
    }
}

#[tool_handler(router = self.tools)]
impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let offers = ServerCapabilities::builder().enable_tools().enable_resources();
        ServerConfig::new(offers.enable_resources_subscribe().build())
            .with_server_info(Implementation::new("memory", env!("CARGO_PKG_VERSION")))
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        let graph = Resource::new(URI, "knowledge-graph")
            .with_description("Every entity and relation.")
            .with_mime_type(MIME_TYPE);
        Ok(ListResourcesResult::with_all_items(vec![graph]))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        call: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        if request.uri != URI {
            return Err(ErrorData::resource_not_found(format!("the only resource is {URI}"), None));
        }
        let read = self.db.transact(async |tx| self.graph.read(&tx).await);
        let whole = read.cancel_on(call.ct.cancelled_owned()).await?;
        let text = serde_json::to_string_pretty(&whole).map_err(Error::other)?;
        let contents = ResourceContents::text(text, URI).with_mime_type(MIME_TYPE);
        Ok(ReadResourceResult::new(vec![contents]).into())
    }

    // From revision 2026-07-28, a subscription is a request that stays open.

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().resource_subscription(URI).build())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        if subscription.accepted().resource_subscriptions.as_ref().is_none_or(Vec::is_empty) {
            subscription.cancelled().await;
            return Ok(());
        }
        // rmcp has acknowledged the subscription already. A change since then may be behind the
        // cursor, so any change since this server started is announced once.
        let cursor = self.graph.cursor().await?;
        let earlier = stream::iter((cursor != self.started_at).then_some(Ok(())));
        let changes = earlier.chain(self.graph.watch(cursor));
        let mut changes = pin!(changes.take_until(subscription.cancelled()));
        while changes.try_next().await?.is_some() {
            if subscription.sink().notify_resource_updated(URI).await.is_err() {
                break;
            }
        }
        Ok(())
    }

    // Earlier revisions start and end one with a request each.

    async fn subscribe(
        &self,
        request: SubscribeRequestParams,
        call: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        if request.uri != URI {
            return Ok(());
        }
        let changes = self.graph.watch(self.graph.cursor().await?);
        self.unsubscribe.send_replace(());
        let mut unsubscribed = self.unsubscribe.subscribe();
        tokio::spawn(async move {
            let mut changes = pin!(changes.take_until(unsubscribed.changed()));
            while let Some(change) = changes.next().await {
                if let Err(error) = change {
                    log(format_args!("changes may go unannounced: {error}"));
                }
                let updated = ResourceUpdatedNotificationParam::new(URI);
                if call.peer.notify_resource_updated(updated).await.is_err() {
                    break;
                }
            }
        });
        Ok(())
    }

    async fn unsubscribe(
        &self,
        request: UnsubscribeRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        if request.uri == URI {
            self.unsubscribe.send_replace(());
        }
        Ok(())
    }
}
