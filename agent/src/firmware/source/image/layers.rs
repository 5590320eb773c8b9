//! Takes files out of an image. A layer is downloaded and checked against its digest before any of it is parsed.

use std::{collections::BTreeMap, path::Path};

use super::{
    archive::{self, Entry, Kind},
    manifest::Descriptor,
    overlay::{FOLDER, Lookup, Overlay, Place},
    registry::Registry,
};
use crate::firmware::source::{
    cache::Cached,
    job::{Job, Wanted},
    partial::Partial,
};

struct Extraction<'a> {
    job: &'a Job<'a>,
    wanted: &'a [Wanted<'a>],
    overlay: Overlay,
    /// The downloaded layers by number, each with its name for messages. They are kept since a link in a lower layer
    /// may point to a file in one of them.
    layers: BTreeMap<usize, (String, Partial<'a>)>,
    /// Files that were copied on the first pass over a layer, in case they turn out to be the wanted ones. That saves
    /// unpacking the layer twice.
    staged: BTreeMap<Place, Partial<'a>>,
}

pub fn extract<'a>(
    registry: &Registry<'a>,
    layers: &[Descriptor],
    wanted: &'a [Wanted<'a>],
    job: &'a Job<'a>,
) -> Result<Vec<Cached>, String> {
    let mut extraction =
        Extraction { job, wanted, overlay: Overlay::default(), layers: BTreeMap::new(), staged: BTreeMap::new() };
    for (number, layer) in layers.iter().enumerate().rev() {
        if !extraction.look_up_all()?.contains(&Lookup::Undecided) {
            break;
        }
        let subject = format!("layer {} of {}", number + 1, layers.len());
        if ![".tar", "+gzip", ".gzip", "+zstd", ".zstd"].iter().any(|ending| layer.media_type.ends_with(ending)) {
            return Err(format!("{subject} is of type {}; use tar, with gzip or zstd or plain", layer.media_type));
        }
        let blob = registry.blob(layer, &subject)?;
        extraction.add_layer(number, subject, blob)?;
    }
    extraction.finish()
}

impl<'a> Extraction<'a> {
    fn look_up_all(&self) -> Result<Vec<Lookup>, String> {
        self.wanted.iter().map(|file| self.overlay.look_up(file.name)).collect()
    }

    fn add_layer(&mut self, number: usize, subject: String, blob: Partial<'a>) -> Result<(), String> {
        let undecided = self.wanted.iter().filter(|file| self.overlay.look_up(file.name) == Ok(Lookup::Undecided));
        let mut undecided: BTreeMap<_, _> =
            undecided.map(|file| (Path::new(FOLDER).join(file.name), file.name)).collect();
        let mut layer = Overlay::default();
        let mut has_files = false;
        archive::walk(&blob, &subject, self.job, |entry| {
            let place = Place { layer: number, entry: entry.index };
            layer.record(&entry.path, &entry.kind, place)?;
            if matches!(entry.kind, Kind::File) && entry.path.starts_with(FOLDER) {
                has_files = true;
                if let Some(name) = undecided.remove(&entry.path) {
                    self.staged.insert(place, copy(entry, name, self.job)?);
                }
            }
            Ok(())
        })?;
        if has_files {
            self.layers.insert(number, (subject, blob));
        }
        self.overlay.add_beneath(layer)
    }

    fn finish(mut self) -> Result<Vec<Cached>, String> {
        let locate = |file: &Wanted| match self.overlay.look_up(file.name)? {
            Lookup::Found(place) => Ok(place),
            _ => Err(self.missing(file)),
        };
        let places = self.wanted.iter().map(locate).collect::<Result<Vec<_>, _>>()?;
        self.staged.retain(|place, _| places.contains(place));
        let mut done = BTreeMap::<Place, Cached>::new();
        let mut files = Vec::new();
        for (file, place) in self.wanted.iter().zip(places) {
            let cached = match done.get(&place) {
                Some(same_file) => file.check_digest(&same_file.digest).map(|()| same_file.named(file.name))?,
                None => self.content(place, file.name)?.commit(file)?,
            };
            done.insert(place, cached.clone());
            files.push(cached);
        }
        Ok(files)
    }

    /// The file at `place`: the copy from the first pass, or else one from a second pass over its layer.
    fn content(&mut self, place: Place, name: &str) -> Result<Partial<'a>, String> {
        let mut found = self.staged.remove(&place);
        if found.is_none()
            && let Some((subject, blob)) = self.layers.get(&place.layer)
        {
            archive::walk(blob, subject, self.job, |entry| {
                if entry.index == place.entry {
                    found = Some(copy(entry, name, self.job)?);
                }
                Ok(())
            })?;
        }
        found.ok_or_else(|| format!("the layer with {name} changed in the cache; check its disk"))
    }

    fn missing(&self, file: &Wanted) -> String {
        let names = self.overlay.names();
        if names.iter().any(|name| name == file.name) {
            return format!("/{FOLDER}/{} is a link to nothing; put the file itself in /{FOLDER}", file.name);
        }
        file.missing_from(&format!("/{FOLDER}"), &names)
    }
}

fn copy<'a>(entry: Entry, name: &str, job: &'a Job<'a>) -> Result<Partial<'a>, String> {
    let mut partial = Partial::new(job, "unpacking", name)?;
    partial.fill(entry.content, entry.size)?;
    Ok(partial)
}
