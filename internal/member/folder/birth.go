package folder

// The files of a model that is born untrained, or is trained further.
const (
	// Approvals has each stage's chain of approved holders.
	Approvals Name = "approvals.json"
	// Wishes is how `peernode approve` tells a holder how to vote.
	Wishes Name = "wishes.json"
	// Founding lists the sides on which a founder has yet to make its founding link.
	Founding Name = "founding.json"
	// Release is the shard of a checkpoint, until a revision names it.
	Release Name = "release.gguf"
)
