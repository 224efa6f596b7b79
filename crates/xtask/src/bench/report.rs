//! Prints results as Markdown, ready for the docs.

use anyhow::Result;
use sysinfo::{CpuRefreshKind, RefreshKind, System};

/// The processor's model and how many of its cores this process may use.
pub fn machine() -> Result<String> {
    let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let model = system.cpus().first().map_or("An unknown processor", |cpu| cpu.brand());
    Ok(format!("{model}, {} usable cores", std::thread::available_parallelism()?))
}

/// A table from its columns, all of one length. The first holds the rows' names, and each starts with its heading.
pub fn table(columns: &[Vec<String>]) -> String {
    let mut lines = vec![String::from("|"); columns[0].len() + 1];
    for (index, column) in columns.iter().enumerate() {
        let width = column.iter().map(|cell| cell.chars().count()).fold(3, usize::max);
        let is_names = index == 0;
        let pad = |cell: &String| if is_names { format!("{cell:<width$}") } else { format!("{cell:>width$}") };
        let mut cells: Vec<_> = column.iter().map(pad).collect();
        cells.insert(1, "-".repeat(width - 1) + if is_names { "-" } else { ":" });
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &format!(" {cell} |");
        }
    }
    lines.join("\n")
}
