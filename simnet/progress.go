package simnet

// orSilent returns a function that can be called in place of a caller's, which may be nil.
func orSilent(progress func(step string, done, total int64)) func(string, int64, int64) {
	if progress == nil {
		return func(string, int64, int64) {}
	}
	return progress
}
