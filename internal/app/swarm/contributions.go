package swarm

import (
	"slices"

	"github.com/gimbal/gimbal/ledger"
	"github.com/gimbal/gimbal/ledger/record"
)

// Contributions sums the receipts of the entries among peers, running or not. It takes each entry's from its own folder,
// since gossip may not have spread the latest.
func (s *Swarm) Contributions(peers []*Peer) ([]record.Contribution, error) {
	var records []*record.Record
	for _, peer := range peers {
		if peer.Stage > 0 {
			continue
		}
		snapshot, err := ledger.ReadSnapshot(s.Dir(peer.Name))
		if err != nil {
			return nil, err
		}
		records = append(records, slices.DeleteFunc(snapshot.Records, func(r *record.Record) bool { return r.Entry.Peer.String() != peer.ID })...)
	}
	return record.Tally(records), nil
}
