//! The trace timeline and the live cluster view in the browser.
