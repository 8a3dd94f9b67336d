//! The command line, installation, plugins and the manual.

mod command_line;
mod header;
mod install;
mod manual;
mod plugins;
