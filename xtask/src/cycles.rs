//! Finds import cycles between the top-level modules of one crate.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result};
use syn::{Attribute, Item, ItemMod, ItemUse, UseTree, visit::Visit};

/// For each top-level module, the others that it names.
type Graph = BTreeMap<String, BTreeSet<String>>;

/// Collects the names that one file takes from its crate's root.
struct RootNames {
    /// How many `super`s lead from the module being read to the root.
    depth: usize,
    names: BTreeSet<String>,
}

/// A cycle in the crate whose root is the file `root`, as `a -> b -> a`. Tests are left out.
pub fn find(root: &Path) -> Result<Option<String>> {
    let (items, folder) = (parse(root)?.items, root.parent().context("a crate's root has no folder")?);
    let modules: BTreeSet<_> = (items.iter())
        .filter_map(|item| if let Item::Mod(module) = item { Some(module.ident.to_string()) } else { None })
        .collect();
    // An item that the root re-exports belongs to the module that it comes from.
    let mut homes: BTreeMap<_, _> = modules.iter().map(|module| (module.clone(), module.clone())).collect();
    for path in
        items.iter().flat_map(|item| if let Item::Use(item) = item { paths(&item.tree) } else { Vec::new() })
    {
        let mut segments = path.iter().skip_while(|segment| ["self", "crate"].contains(&segment.as_str()));
        if let Some((module, name)) =
            segments.next().filter(|first| modules.contains(*first)).zip(path.last())
        {
            homes.entry(name.clone()).or_insert(module.clone());
        }
    }

    let mut graph = Graph::new();
    for module in &modules {
        let mut names = BTreeSet::new();
        collect(&folder.join(module).with_extension("rs"), 1, &mut names)?;
        collect(&folder.join(module), 1, &mut names)?;
        let used = names.iter().filter_map(|name| homes.get(name)).filter(|home| *home != module);
        graph.insert(module.clone(), used.cloned().collect());
    }
    let mut cleared = BTreeSet::new();
    Ok(modules.iter().find_map(|module| cycle_from(&graph, &mut vec![module], &mut cleared)))
}

/// `place` is the file or the folder of a module that is `depth` below the root. It need not exist.
fn collect(place: &Path, depth: usize, names: &mut BTreeSet<String>) -> Result<()> {
    if place.is_dir() {
        for entry in fs::read_dir(place)? {
            let path = entry?.path();
            collect(&path, if path.ends_with("mod.rs") { depth } else { depth + 1 }, names)?;
        }
    } else if place.is_file() && place.extension().is_some_and(|extension| extension == "rs") {
        let mut found = RootNames { depth, names: BTreeSet::new() };
        found.visit_file(&parse(place)?);
        names.append(&mut found.names);
    }
    Ok(())
}

fn cycle_from<'a>(
    graph: &'a Graph,
    trail: &mut Vec<&'a String>,
    cleared: &mut BTreeSet<&'a String>,
) -> Option<String> {
    let (&last, before) = trail.split_last()?;
    if let Some(start) = before.iter().position(|module| *module == last) {
        return Some(Vec::from_iter(trail[start..].iter().map(|module| module.as_str())).join(" -> "));
    }
    for next in graph[last].iter().filter(|next| !cleared.contains(next)).collect::<Vec<_>>() {
        trail.push(next);
        if let cycle @ Some(_) = cycle_from(graph, trail, cleared) {
            return cycle;
        }
        trail.pop();
    }
    cleared.insert(last);
    None
}

impl RootNames {
    fn note(&mut self, path: &[String]) {
        let supers = path.iter().take_while(|segment| *segment == "super").count();
        let place = if path[0] == "crate" { Some(1) } else { (supers == self.depth).then_some(supers) };
        self.names.extend(place.and_then(|place| path.get(place)).cloned());
    }
}

impl Visit<'_> for RootNames {
    fn visit_item_use(&mut self, item: &ItemUse) {
        paths(&item.tree).iter().for_each(|path| self.note(path));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.note(&Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string())));
        syn::visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, module: &ItemMod) {
        if !module.attrs.iter().any(is_for_tests) {
            self.depth += 1;
            syn::visit::visit_item_mod(self, module);
            self.depth -= 1;
        }
    }
}

fn is_for_tests(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|word| word == "test")
}

fn paths(tree: &UseTree) -> Vec<Vec<String>> {
    match tree {
        UseTree::Path(path) => {
            paths(&path.tree).into_iter().map(|rest| [vec![path.ident.to_string()], rest].concat()).collect()
        }
        UseTree::Name(name) => vec![vec![name.ident.to_string()]],
        UseTree::Rename(rename) => vec![vec![rename.ident.to_string(), rename.rename.to_string()]],
        UseTree::Glob(_) => vec![vec!["*".to_owned()]],
        UseTree::Group(group) => group.items.iter().flat_map(paths).collect(),
    }
}

fn parse(file: &Path) -> Result<syn::File> {
    syn::parse_file(&fs::read_to_string(file)?).with_context(|| format!("cannot parse {}", file.display()))
}
