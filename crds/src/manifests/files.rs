//! Finds and reads manifest files.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub const MAX_FILE_BYTES: usize = 32 << 20;
const MAX_TOTAL_BYTES: usize = 256 << 20;
/// Counts every entry of every folder, so that a path such as `/` is refused quickly.
const MAX_ENTRIES: usize = 200_000;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// One file's text, or why it could not be had.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source {
    pub name: String,
    pub text: Result<String, String>,
}

/// Reads files, `-` for standard input, and folders. A file that is reached twice is read once.
///
/// A folder gives the `.yaml`, `.yml` and `.json` files in and below it, in name order. Hidden entries are left out,
/// since editors and Git keep their own files there.
pub fn read(paths: &[PathBuf]) -> Vec<Source> {
    let mut reader = Reader::default();
    for path in paths {
        if reader.visit(path).is_err() {
            let limits = format!("{MAX_ENTRIES} files or {} MiB", MAX_TOTAL_BYTES >> 20);
            let text = Err(format!("brings the total past {limits}; name a narrower path"));
            return vec![Source { name: path.display().to_string(), text }];
        }
    }
    reader.sources
}

#[derive(Default)]
struct Reader {
    sources: Vec<Source>,
    /// Real paths, which also ends a loop of links.
    visited: HashSet<PathBuf>,
    entries: usize,
    bytes: usize,
}

struct TooMuch;

impl Reader {
    fn visit(&mut self, path: &Path) -> Result<(), TooMuch> {
        if !self.visited.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned())) {
            return Ok(());
        }
        if path == Path::new("-") {
            return self.keep("<stdin>".to_owned(), text_of(io::stdin().lock()));
        }
        let name = path.display().to_string();
        if !path.is_dir() {
            return self.keep(name, File::open(path).map_err(unreadable).and_then(text_of));
        }
        let listing = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<PathBuf> = match listing {
            Ok(entries) => entries,
            Err(error) => return self.keep(name, Err(unreadable(error))),
        };
        self.entries += entries.len();
        if self.entries > MAX_ENTRIES {
            return Err(TooMuch);
        }
        entries.sort();
        entries.iter().filter(|entry| may_hold_manifests(entry)).try_for_each(|entry| self.visit(entry))
    }

    fn keep(&mut self, name: String, text: Result<String, String>) -> Result<(), TooMuch> {
        self.bytes += text.as_ref().map_or(0, String::len);
        self.sources.push(Source { name, text });
        if self.bytes > MAX_TOTAL_BYTES { Err(TooMuch) } else { Ok(()) }
    }
}

fn may_hold_manifests(entry: &Path) -> bool {
    let hidden = entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let extension = entry.extension().unwrap_or_default();
    let named_as_manifest = EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
    // A broken link is reported. A pipe is passed over, because opening it could wait for ever.
    !hidden && (entry.is_dir() || named_as_manifest && (entry.is_file() || !entry.exists()))
}

fn text_of(input: impl Read) -> Result<String, String> {
    let mut bytes = Vec::new();
    input.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(format!("is larger than {} MiB; split it", MAX_FILE_BYTES >> 20));
    }
    String::from_utf8(bytes).map_err(|_| "is not UTF-8 text; save it as UTF-8".to_owned())
}

fn unreadable(error: io::Error) -> String {
    format!("cannot be read: {error}; check the path and its permissions")
}
