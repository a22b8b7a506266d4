//! Each crate's modules are layers, and no import runs upward. `docs/architecture.md` is the
//! source of the order, so the page cannot go stale.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn quoted(text: &str) -> Vec<String> {
    text.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

/// The modules in the table under a heading, lowest first. If the table has a third column, each
/// comes with the modules that it uses.
fn documented(heading: &str) -> Vec<(String, Option<BTreeSet<String>>)> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let section =
        page.split("\n#").find(|section| section.lines().next().unwrap().contains(heading));
    let mut modules = Vec::new();
    for row in section.unwrap().lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = row.trim_matches('|').split('|').collect();
        let uses = cells.get(2).map(|cell| BTreeSet::from_iter(quoted(cell)));
        modules.extend(quoted(cells[0]).into_iter().map(|module| (module, uses.clone())));
    }
    modules
}

/// The code of each file below `path`, without its tests and comments, and how many modules deep
/// it is.
fn sources(path: &Path, depth: usize) -> Vec<(String, usize)> {
    if path.file_stem().is_some_and(|name| name == "tests") {
        Vec::new()
    } else if path.is_dir() {
        let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        entries
            .flat_map(|path| sources(&path, depth + usize::from(!path.ends_with("mod.rs"))))
            .collect()
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        let text = fs::read_to_string(path).unwrap();
        let (mut outer, mut inline, mut is_inline) = (String::new(), String::new(), false);
        for line in text.lines().take_while(|line| *line != "mod tests {") {
            let item = line.trim_start_matches("pub(crate) ");
            is_inline |= item.starts_with("mod ") && item.ends_with('{');
            if !line.trim_start().starts_with("//") {
                *(if is_inline { &mut inline } else { &mut outer }) += line;
            }
            is_inline &= line != "}";
        }
        vec![(outer, depth), (inline, depth + 1)]
    } else {
        Vec::new()
    }
}

/// The first name of each path that starts at the crate's root, in code that is `depth` deep.
fn names_from_root(code: &str, depth: usize) -> BTreeSet<String> {
    let code = code.replace(&"super::".repeat(depth), "crate::");
    let name = |path: &str| {
        path.trim_start()
            .chars()
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect::<String>()
    };
    let mut names = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        let Some(group) = path.strip_prefix('{') else {
            names.insert(name(path));
            continue;
        };
        names.insert(name(group));
        let mut nesting = 0;
        for (index, c) in group.char_indices() {
            match c {
                '{' => nesting += 1,
                '}' if nesting == 0 => break,
                '}' => nesting -= 1,
                ',' if nesting == 0 => _ = names.insert(name(&group[index + 1..])),
                _ => {}
            }
        }
    }
    names.remove("");
    names
}

#[track_caller]
fn assert_layered(folder: &str) {
    let src = root().join(folder).join("src");
    let layers = documented(&format!("`{folder}/src`"));
    let mut lower = BTreeSet::new();
    for (module, documented_uses) in &layers {
        let paths = [src.join(module), src.join(module).with_extension("rs")];
        let files = paths.iter().filter(|path| path.exists()).flat_map(|path| sources(path, 1));
        let mut uses: BTreeSet<_> =
            files.flat_map(|(code, depth)| names_from_root(&code, depth)).collect();
        uses.remove(module);
        let upward: Vec<_> = uses.difference(&lower).collect();
        assert!(upward.is_empty(), "`{module}` uses {upward:?}: import from a lower module");
        if let Some(documented_uses) = documented_uses {
            assert_eq!(&uses, documented_uses, "docs/architecture.md on `{module}` in {folder}");
        }
        lower.insert(module.clone());
    }
    let root_file = fs::read_to_string(src.join("lib.rs")).unwrap();
    let declared =
        root_file.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod "));
    let mut modules: BTreeSet<_> =
        declared.map(|rest| rest.trim_end_matches([';', '{', ' ']).to_owned()).collect();
    // Where `env` only re-exports and nothing uses it, it is no layer.
    modules.retain(|name| name != "tests" && (name != "env" || lower.contains(name)));
    assert_eq!(modules, lower, "docs/architecture.md lists every module of {folder}");
}

#[test]
fn the_harness_is_layered() {
    assert_layered("scenarios");
}

#[test]
fn the_client_is_layered() {
    assert_layered("client");
}

#[test]
fn the_fault_servers_are_layered() {
    assert_layered("fault-servers");
}

#[test]
fn every_form_of_import_is_seen() {
    let code = "use crate::{a::{x, y}, b, C,}; use super::super::d::z; use super::e; crate::f::g()";
    assert_eq!(Vec::from_iter(names_from_root(code, 2)), ["C", "a", "b", "d", "f"]);
}
