//! The statistics that `ANALYZE TABLE` collects.

#[derive(Debug)]
pub(crate) struct Analysis {
    pub rows: u64,
    /// The files' bytes for each row.
    pub stored_row_bytes: Option<f64>,
    pub columns: Vec<ColumnAnalysis>,
}

#[derive(Debug)]
pub(crate) struct ColumnAnalysis {
    pub name: String,
    pub nulls: u64,
    pub distinct: Option<u64>,
    pub average_bytes: Option<f64>,
}

impl Analysis {
    pub fn column(&self, name: &str) -> Option<&ColumnAnalysis> {
        self.columns.iter().find(|column| column.name == name)
    }
}
