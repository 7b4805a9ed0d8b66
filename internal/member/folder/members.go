package folder

// The files that say who the members are, and what they have been given.
const (
	Members Name = "members.json"
	Names   Name = "names.json"
	TopUps  Name = "topups.json"
)

// Spender is the client's folder through which a holder spends its earnings.
func (d Dir) Spender() Dir { return Dir(d.Path("client")) }
