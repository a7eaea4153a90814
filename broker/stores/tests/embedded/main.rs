//! The embedded store, through its public interface and its files.

mod fixture;

mod conformance {
    geminga_stores::conformance_tests!(crate::fixture::Folder::new());
}
