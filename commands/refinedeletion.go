package commands

func (m *DeleteResourceRequest) refine() *flaw {
	// INVARIANT(deletion-stays-in-scope): A caller who works in one partition does not empty the others unawares.
	if m.Meta.Partition != "" {
		return invalid("cannot be given, since a resource is deleted from all partitions; leave it out, or use partitions/delete").at("partition")
	}
	return nil
}

func (m *DeletePartitionRequest) refine() *flaw {
	m.Meta.Partition = m.Name
	return m.Meta.refine()
}

func (m *DeleteDatabaseRequest) refine() *flaw {
	m.Meta.Database, m.Meta.Partition = m.Name, ""
	return m.Meta.refine()
}
