package commands

func (m *GetDocumentRequest) refine() *flaw {
	return either("id", "unique", m.Id != "", m.Unique != nil)
}

func (m *Check) refine() *flaw {
	hasRevision := m.Id != "" || m.Stream != ""
	switch {
	case count(m.Id != "", m.Unique != nil, m.Stream != "") != 1,
		(m.Set != "") != (m.Stream != ""), (m.Set != "") == (m.Collection != ""):
		return invalid("needs either set and stream, or collection and one of id and unique")
	case hasRevision && m.ExpectedRevision == nil:
		return missing().at("expected_revision")
	case !hasRevision && m.ExpectedRevision != nil:
		return invalid("applies only with id or stream").at("expected_revision")
	case m.Stream == "" && m.Generation != nil:
		return invalid("applies only with stream").at("generation")
	}
	return nil
}
