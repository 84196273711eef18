//! The server, and the graph as a resource whose subscribers hear of every process's changes.

use leasehold::rmcp_3::{ResourceUpdates, with_reports};
use leasehold::{Database, Error, Result};
use rmcp::handler::server::tool::ToolRouter;
use rmcp::model::{
    Implementation, ListResourcesResult, PaginatedRequestParams, ReadResourceRequestParams,
    ReadResourceResponse, ReadResourceResult, Resource, ResourceContents, ServerCapabilities,
    ServerConfig, SubscribeRequestParams, SubscriptionFilter, UnsubscribeRequestParams,
};
use rmcp::service::{RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler, tool_handler};

use crate::graph::Graph;

const URI: &str = "memory://knowledge-graph";
const MIME_TYPE: &str = "application/json";

pub struct Server {
    pub db: Database,
    pub graph: Graph,
    tools: ToolRouter<Self>,
    updates: ResourceUpdates,
}

impl Server {
    pub async fn new(db: Database, graph: Graph) -> Result<Self> {
        let updates = ResourceUpdates::new(graph.as_resource(URI)).await?;
        Ok(Self { db, graph, tools: with_reports(Self::tools()), updates })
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

    fn accepted_subscription_filter(
        &self,
        asked: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(self.updates.accept(asked))
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        Ok(self.updates.listen(&subscription).await?)
    }

    // Earlier revisions start and end one with a request each.

    async fn subscribe(
        &self,
        request: SubscribeRequestParams,
        call: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        Ok(self.updates.subscribe(&request.uri, &call.peer).await?)
    }

    async fn unsubscribe(
        &self,
        request: UnsubscribeRequestParams,
        call: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        self.updates.unsubscribe(&request.uri, &call.peer);
        Ok(())
    }
}
