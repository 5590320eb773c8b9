//! What an image's /fwupdate holds, worked out from the top layer down so that the lower layers need not be fetched.
//! This module does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
};

use super::archive::{Kind, from_root};

pub const FOLDER: &str = "fwupdate";
const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";
/// This limit and the next bound the memory that an image can take.
const MAX_ENTRIES: usize = 4096;
const MAX_PATH_BYTES: usize = 1024;
/// How many symbolic links one lookup may follow, as in Linux.
const MAX_LINKS: usize = 40;

/// Where a file's content is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub layer: usize,
    pub entry: usize,
}

#[derive(Clone)]
enum Node {
    File(Place),
    Folder,
    Symlink(PathBuf),
    /// Why the entry cannot be used. That is an error only if the file is wanted.
    Unusable(&'static str),
}

#[derive(PartialEq)]
pub enum Lookup {
    Found(Place),
    /// The file is not there, and no lower layer can have it.
    Absent,
    /// A lower layer may have the file.
    Undecided,
}

/// One layer, or several that are merged.
#[derive(Default)]
pub struct Overlay {
    nodes: BTreeMap<PathBuf, Node>,
    /// Paths that a whiteout removes from the lower layers, with all that is in them.
    removed: BTreeSet<PathBuf>,
    /// Paths whose contents in the lower layers are hidden, by an opaque whiteout or by an entry that is no folder.
    emptied: BTreeSet<PathBuf>,
}

impl Overlay {
    /// Adds the next entry of a single layer.
    pub fn record(&mut self, path: &Path, kind: &Kind, place: Place) -> Result<(), String> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        let name = name.to_string_lossy();
        let hides_all = parent == Path::new("") && (name == OPAQUE || name.strip_prefix(WHITEOUT) == Some(FOLDER));
        if !path.starts_with(FOLDER) && !hides_all {
            return Ok(());
        }
        let target = if let Kind::Symlink(target) = kind { target } else { path };
        if path.as_os_str().len().max(target.as_os_str().len()) > MAX_PATH_BYTES {
            return Err(format!("a path in /{FOLDER} is over {MAX_PATH_BYTES} bytes long; shorten it"));
        }
        for folder in parent.ancestors().filter(|folder| folder.starts_with(FOLDER)) {
            self.nodes.entry(folder.into()).or_insert(Node::Folder);
        }
        if name == OPAQUE {
            self.emptied.insert(parent.into());
        } else if let Some(hidden) = name.strip_prefix(WHITEOUT) {
            self.removed.insert(parent.join(hidden));
        } else {
            let node = self.node(kind, place);
            if !matches!(node, Node::Folder) {
                self.emptied.insert(path.into());
                if matches!(self.nodes.get(path), Some(Node::Folder)) {
                    self.nodes.retain(|other, _| !other.starts_with(path));
                }
            }
            self.nodes.insert(path.into(), node);
        }
        self.check_size()
    }

    fn node(&self, kind: &Kind, place: Place) -> Node {
        match kind {
            Kind::File => Node::File(place),
            Kind::Folder => Node::Folder,
            Kind::Symlink(target) => Node::Symlink(target.clone()),
            Kind::Special => Node::Unusable("is not a regular file"),
            Kind::HardLink(target) => match from_root(target).filter(|target| target.starts_with(FOLDER)) {
                None => Node::Unusable("is a hard link that points outside /fwupdate"),
                Some(target) => match self.nodes.get(&target) {
                    None | Some(Node::Folder) => Node::Unusable("is a hard link to no file of its layer"),
                    Some(node) => node.clone(),
                },
            },
        }
    }

    /// Merges in the next lower layer.
    pub fn add_beneath(&mut self, layer: Self) -> Result<(), String> {
        for (path, node) in layer.nodes {
            if !self.hides(&path) {
                self.nodes.entry(path).or_insert(node);
            }
        }
        self.removed.extend(layer.removed);
        self.emptied.extend(layer.emptied);
        self.check_size()
    }

    /// Finds `name` in /fwupdate, following links.
    pub fn look_up(&self, name: &str) -> Result<Lookup, String> {
        let error = |what: &str| format!("/{FOLDER}/{name} {what}; put the file itself in /{FOLDER}");
        let outside = || error("is a link that points outside /fwupdate");
        let mut current = PathBuf::new();
        let mut links_followed = 0;
        let mut remaining = vec![Component::Normal(name.as_ref()), Component::Normal(FOLDER.as_ref())];
        while let Some(step) = remaining.pop() {
            match step {
                Component::RootDir => current.clear(),
                Component::ParentDir => _ = current.pop(),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(part) => {
                    current.push(part);
                    match self.nodes.get(&current) {
                        _ if !current.starts_with(FOLDER) => return Err(outside()),
                        None if self.hides(&current) => return Ok(Lookup::Absent),
                        None => return Ok(Lookup::Undecided),
                        Some(Node::Folder) => {}
                        Some(Node::File(place)) if remaining.is_empty() => return Ok(Lookup::Found(*place)),
                        Some(Node::File(_)) => return Ok(Lookup::Absent),
                        Some(Node::Unusable(why)) => return Err(error(why)),
                        Some(Node::Symlink(_)) if links_followed == MAX_LINKS => {
                            return Err(error("is a loop of links"));
                        }
                        Some(Node::Symlink(target)) => {
                            links_followed += 1;
                            current.pop();
                            remaining.extend(target.components().rev());
                        }
                    }
                }
            }
        }
        Err(if current.starts_with(FOLDER) { error("is a folder") } else { outside() })
    }

    /// The names directly in /fwupdate, with a slash after each folder.
    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for (path, node) in &self.nodes {
            if path.parent() == Some(Path::new(FOLDER))
                && let Some(name) = path.file_name()
            {
                let name = name.to_string_lossy();
                names.push(if matches!(node, Node::Folder) { format!("{name}/") } else { name.into_owned() });
            }
        }
        names
    }

    fn hides(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.removed.contains(above) || (above != path && self.emptied.contains(above)))
    }

    fn check_size(&self) -> Result<(), String> {
        if self.nodes.len().max(self.emptied.len()) + self.removed.len() > MAX_ENTRIES {
            return Err(format!("/{FOLDER} has more than {MAX_ENTRIES} entries; keep only firmware there"));
        }
        Ok(())
    }
}
