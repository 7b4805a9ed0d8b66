package holder

// NoteChange has the holder report again now, as when a seat has got its share.
func (h *Holder) NoteChange() { h.changed.Send() }
