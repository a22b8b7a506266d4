//! The tools of all servers under one set of names.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    sync::Arc,
};

use rmcp::model::Tool;

/// A tool in a [`Pool`](super::Pool)'s catalogue.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PoolTool {
    /// `mcp__server__tool`, with `_` for every character but ASCII letters, digits and `-`.
    pub name: String,
    /// The server's name in the pool.
    pub server: String,
    /// The tool as the server describes it, under the server's own name for it.
    pub tool: Tool,
}

/// A name belongs to the first server that offers it, for as long as that server is in the pool and
/// has not listed its tools without it. So a name never passes to another server merely because its
/// owner is down.
#[derive(Default)]
pub(super) struct Catalogue {
    /// Each server's last list that was not empty, by catalogue name.
    servers: BTreeMap<String, ServerTools>,
    /// The servers that offer each name, the owner first.
    claims: BTreeMap<String, Vec<String>>,
    snapshot: Option<Arc<[PoolTool]>>,
}

#[derive(Default)]
struct ServerTools {
    tools: BTreeMap<String, Tool>,
    withdrawn: bool,
}

impl Catalogue {
    /// Takes a server's current list. The work is in proportion to that list, whatever the size of
    /// the pool.
    pub fn publish(&mut self, server: &str, tools: &[Tool]) {
        self.snapshot = None;
        if tools.is_empty() {
            self.servers.entry(server.to_owned()).or_default().withdrawn = true;
            return;
        }
        let new = unambiguous(server, tools);
        let old = self.servers.remove(server).unwrap_or_default().tools;
        for stale in old.keys().filter(|name| !new.contains_key(*name)) {
            self.release(server, stale);
        }
        for name in new.keys().filter(|name| !old.contains_key(*name)) {
            let claims = self.claims.entry(name.clone()).or_default();
            if let Some(owner) = claims.first() {
                tracing::warn!(
                    server,
                    name,
                    owner,
                    "a tool is left out: another server has its name"
                );
            }
            claims.push(server.to_owned());
        }
        self.servers.insert(server.to_owned(), ServerTools { tools: new, withdrawn: false });
    }

    pub fn remove(&mut self, server: &str) {
        self.snapshot = None;
        for name in self.servers.remove(server).unwrap_or_default().tools.keys() {
            self.release(server, name);
        }
    }

    /// The server and its own name for a tool, even a withdrawn one: its client can say why it is
    /// down.
    pub fn route(&self, name: &str) -> Option<(&str, &str)> {
        let server = self.claims.get(name)?.first()?;
        Some((server, &self.servers[server].tools[name].name))
    }

    pub fn tools(&mut self) -> Arc<[PoolTool]> {
        let published = |(name, claims): (&String, &Vec<String>)| {
            let listed = &self.servers[&claims[0]];
            if listed.withdrawn {
                return None;
            }
            Some(PoolTool {
                name: name.clone(),
                server: claims[0].clone(),
                tool: listed.tools[name].clone(),
            })
        };
        self.snapshot
            .get_or_insert_with(|| self.claims.iter().filter_map(published).collect())
            .clone()
    }

    fn release(&mut self, server: &str, name: &str) {
        if let Entry::Occupied(mut claims) = self.claims.entry(name.to_owned()) {
            claims.get_mut().retain(|claimant| claimant != server);
            if claims.get().is_empty() {
                claims.remove();
            }
        }
    }
}

/// One server's tools by catalogue name, without those that differ only in characters that the name
/// cannot hold.
fn unambiguous(server: &str, tools: &[Tool]) -> BTreeMap<String, Tool> {
    let (mut named, mut ambiguous) = (BTreeMap::new(), BTreeSet::new());
    for tool in tools {
        let name = format!("mcp__{server}__{}", tool.name)
            .replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        if named.insert(name.clone(), tool.clone()).is_some_and(|other| other.name != tool.name) {
            ambiguous.insert(name);
        }
    }
    for name in ambiguous {
        tracing::warn!(server, name, "tools are left out: they would share one name");
        named.remove(&name);
    }
    named
}

#[cfg(test)]
mod tests {
    use tracing_test::traced_test;

    use super::*;

    fn tools(names: &[&'static str]) -> Vec<Tool> {
        names.iter().map(|name| Tool::new(*name, "", serde_json::Map::new())).collect()
    }

    fn names(catalogue: &mut Catalogue) -> Vec<String> {
        catalogue.tools().iter().map(|tool| tool.name.clone()).collect()
    }

    #[test]
    fn only_a_servers_own_stale_names_go() {
        let mut catalogue = Catalogue::default();
        catalogue.publish("my files", &tools(&["read.file", "old"]));
        catalogue.publish("web-2", &tools(&["old"]));
        catalogue.publish("my files", &tools(&["read.file", "né"]));
        assert_eq!(
            names(&mut catalogue),
            ["mcp__my_files__n_", "mcp__my_files__read_file", "mcp__web-2__old"]
        );
        assert_eq!(catalogue.route("mcp__my_files__read_file"), Some(("my files", "read.file")));
        assert_eq!(catalogue.route("mcp__my_files__old"), None);
    }

    #[test]
    #[traced_test]
    fn a_name_that_becomes_ambiguous_is_dropped_with_a_warning() {
        let mut catalogue = Catalogue::default();
        catalogue.publish("s", &tools(&["a.b", "c"]));
        catalogue.publish("s", &tools(&["a.b", "a/b", "c", "c"]));
        assert_eq!(names(&mut catalogue), ["mcp__s__c"]);
        assert!(logs_contain("they would share one name"));
    }

    #[test]
    #[traced_test]
    fn a_name_stays_with_a_parked_owner_and_passes_on_when_that_leaves() {
        let mut catalogue = Catalogue::default();
        catalogue.publish("a.b", &tools(&["pay"]));
        catalogue.publish("a_b", &tools(&["pay"]));
        assert!(logs_contain("another server has its name"));

        catalogue.publish("a.b", &[]);
        assert!(catalogue.tools().is_empty());
        assert_eq!(catalogue.route("mcp__a_b__pay"), Some(("a.b", "pay")));
        catalogue.publish("a.b", &tools(&["pay"]));
        assert_eq!(catalogue.tools()[0].server, "a.b");

        catalogue.remove("a.b");
        assert_eq!(catalogue.tools()[0].server, "a_b");
        catalogue.remove("a_b");
        assert!(catalogue.claims.is_empty() && catalogue.servers.is_empty());
    }
}
