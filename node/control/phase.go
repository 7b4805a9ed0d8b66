package control

// A Phase is why a holder is not ready.
type Phase string

// The phases.
const (
	Starting    Phase = ""
	Unapproved  Phase = "unapproved"
	Asking      Phase = "asking"
	Downloading Phase = "downloading"
	NoSource    Phase = "no_source"
	NoRoom      Phase = "no_room"
	NoShare     Phase = "no_share"
	Draining    Phase = "draining"
)

// Explain words a phase for the entry's operator. It never repeats the holder's own text.
func (p Phase) Explain() string {
	switch p {
	case Unapproved:
		return "the holders of its stage have not approved its key"
	case Asking:
		return "it is asking the other holders of its stage for the shard, and has had none of it yet"
	case Downloading:
		return "it is downloading its shard"
	case NoSource:
		return "no other holder of its stage gives it the shard; start one, or recover the stage"
	case NoRoom:
		return "its disk has no room for its shard; tell its operator"
	case NoShare:
		return "it has no share yet"
	case Draining:
		return "it is finishing its sessions before it stops"
	}
	return "it is starting"
}
