use super::*;

const SMALLEST: &str = "format = 1\nname = 'a'\ncommand = ['a', '{model_url}']\nmode = 'acp'\n\
                        transports = ['stdio', 'http']\n";

fn parse(text: &str) -> Result<Recipe, String> {
    let document = Document::of(Path::new("a.toml"), text.as_bytes(), MAX_FILE_BYTES);
    document.and_then(|it| Recipe::of(&it)).map_err(|error| error.to_string())
}

fn with(more: &str) -> Recipe {
    parse(&format!("{SMALLEST}{more}")).unwrap()
}

#[test]
fn each_built_in_recipe_is_valid_and_has_its_own_name() {
    for (name, _) in BUILT_IN {
        assert_eq!(Recipe::find(Path::new(name)).unwrap().name, name);
    }
}

#[test]
fn a_mistake_is_shown_at_its_line() {
    for (more, says) in [
        ("call_timeot = '1s'", "did you mean `call_timeout`?"),
        ("env.URL = '{model_uri}/v1'", "did you mean `model_url`?"),
        ("files.'.a/b.json'.c.d = '{url}'", "unknown placeholder {url}"),
        ("server.http.url = '{home}'", "unknown placeholder {home}"),
        ("files.'../x' = ''", "inside it"),
        ("files.'/etc/x' = ''", "inside it"),
        ("files.'~/.x' = ''", "inside it"),
        ("tool_name = 'chaos_'", "must hold {tool}"),
    ] {
        let error = parse(&format!("{SMALLEST}{more}")).unwrap_err();
        assert!(error.contains(says) && error.contains("a.toml:6:"), "{error}");
    }
    for (from, to, says) in [
        ("{model_url}", "x", "gives the agent {model_url}"),
        ("name = 'a'", "name = ''", "must not be empty"),
        ("'acp'", "'headless'", "gives the agent {prompt}"),
        ("format = 1", "format = 2", "needs a newer mcp-chaos"),
        ("'a', '{model_url}'", "", "must begin with the agent's program"),
    ] {
        assert!(parse(&SMALLEST.replace(from, to)).unwrap_err().contains(says), "{says}");
    }
}

#[test]
fn only_the_fault_servers_tools_have_a_name() {
    let name = |recipe: &Recipe, name: &str, description: &str| {
        let (name, description) = (name.to_owned(), description.to_owned());
        recipe.server_name(&Tool { name, description, namespace: None })
    };
    for written in ["echo", "chaos_echo", "mcp__chaos__echo", "chaos.echo"] {
        assert_eq!(name(&with(""), written, "[chaos] Returns its text.").unwrap(), "echo");
        assert_eq!(name(&with(""), written, "Runs a shell command."), None);
    }
    let suffixed = with("tool_name = '{tool}_at_chaos'");
    assert_eq!(name(&suffixed, "echo_at_chaos", "Returns its text.").unwrap(), "echo");
}

#[test]
fn an_entry_takes_the_agents_form_and_one_without_headers_says_so() {
    let recipe = with("server.stdio.run = ['{command}', '{args}']\nserver.http.at = '{url}'");
    assert_eq!(recipe.entry(&json!({"command": "c", "args": ["a"]})), json!({"run": ["c", "a"]}));
    assert_eq!(recipe.entry(&json!({"url": "u", "type": "http"})), json!({"at": "u"}));
    assert!(recipe.features().any(|it| it == Feature::UrlOnly));
    assert!(with("").features().all(|it| it != Feature::UrlOnly));
}

#[test]
fn the_reported_settings_hold_no_secret() {
    let recipe = with(
        "env = { API_KEY = 'sk-1', QUIET = '1' }\nfiles.'a.json'.model.apiKey = 'sk-2'\n\
         files.'.env' = 'KEY=sk-3'\nfiles.'a.json'.api_keys = ['sk-4']\n\
         files.'a.json'.extra = [{ name = 'Authorization', value = 'sk-5' }]",
    );
    let settings = json!(recipe.settings());
    assert!(!settings.to_string().contains("sk-") && settings["env.QUIET"] == "1", "{settings}");
}
