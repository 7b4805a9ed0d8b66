package entry

import "github.com/ipfs/go-cid"

// CheckVersion says why a session on a tuned version would find no route now.
func (e *Entry) CheckVersion(id cid.Cid) error {
	s := search{entry: e, need: need{version: id}}
	if _, err := e.ring(s.need, nil).Fastest(); err != nil {
		return s.explain(err)
	}
	_, err := e.adapters.Check(id)
	return err
}
