package folder

// A Name is a file or a directory in a folder. docs/reference/folders.md says what each holds.
type Name string

// The files of any model.
const (
	identityFile Name = "identity.json"
	lockFile     Name = "lock"

	Manifest     Name = "manifest.json"
	Grant        Name = "grant.json"
	Text         Name = "text.json"
	Shard        Name = "shard.gguf"
	Draft        Name = "draft.part"
	Drafter      Name = "drafter.bin"
	Links        Name = "links"
	Shares       Name = "shares"
	Peers        Name = "peers.json"
	Neighbours   Name = "neighbours.json"
	Revocations  Name = "revocations.json"
	Bindings     Name = "bindings"
	RollingCodes Name = "tokens"
	Leased       Name = "leased"
	Isolated     Name = "isolated.json"
	Versions     Name = "versions.json"
	Pieces       Name = "pieces"
	Runs         Name = "runs.json"
	Tuning       Name = "tuning.json"
	Settings     Name = "settings.json"
	Ledger       Name = "ledger"
	Book         Name = "book.json"
	Status       Name = "status.json"
)

// The files that say who the members are, and what they have been given.
const (
	Members Name = "members.json"
	Names   Name = "names.json"
	TopUps  Name = "topups.json"
)

// The files by which a publication changes its model or its prices.
const (
	// Revisions lists those that a member knows, and Revised has their files.
	Revisions Name = "revisions.json"
	Revised   Name = "revisions"
	// BackupKey is an entry's, once it may lack the shard from which that key came.
	BackupKey = Revised + "/backup.key"
	// Agreement is how `peernode agree` tells a holder, which deletes it.
	Agreement Name = "agreement.json"
	// Updates is the publisher's record of every revision, and of where its model came from.
	Updates Name = "updates.json"
)

// The files by which tuned versions outlast a stage.
const (
	RecoveryKey Name = "recovery-key.json"
	// Sealed has the sealed copies of pieces, and Copies lists them. Only the list says what each is a copy of, so it has a spare.
	Sealed      Name = "sealed"
	Copies      Name = "sealed.json"
	SpareCopies Name = "sealed.spare.json"
)

// The files of a model that is born untrained, or is trained further.
const (
	// Approvals has each stage's chain of approved holders.
	Approvals Name = "approvals.json"
	// Wishes is how `peernode approve` tells a holder how to vote.
	Wishes Name = "wishes.json"
	// Founding lists the sides on which a founder has yet to make its founding link.
	Founding Name = "founding.json"
	// Rounds is the directory in which a holder keeps its stage's checkpoint.
	Rounds Name = "rounds"
	// Release is the shard of a checkpoint, until a revision names it.
	Release Name = "release.gguf"
)

// The files by which a holder leaves.
const (
	// LeaveRequest is how `peernode leave` asks a running peer, and how the peer refuses.
	LeaveRequest Name = "leave.json"
	retiredFile  Name = "retired"
)
