package ledger

import (
	"io"

	"github.com/gimbal/gimbal/ledger/record"
)

// Receipt is a payer's signed total for one payee. Its fields are Pair, Payer, Payee, Payout, Amount, Tokens
// and Signature. Verify(Domain) accepts exactly the signatures that the contract accepts.
type Receipt = record.Receipt

// Domain is the ChainID and Contract for which a receipt is signed. It is zero for a model with no chain.
type Domain = record.Domain

// Contribution is one Peer's Tokens and their Amount in credits, summed over the entries that vouch for them.
// SelfReported marks an entry's own work, and Flags lists the entries whose audits have isolated the peer.
type Contribution = record.Contribution

// Export is what a verified export proves.
type Export struct {
	// Model is the manifest's CID, and Publisher the peer ID that signed it. Anyone can publish a model
	// and sign receipts for it, so compare Model with the one that you expect.
	Model     string `json:"model"`
	Publisher string `json:"publisher"`
	Domain    Domain `json:"domain"`
	// Contributions are lower bounds: an export can be old, or leave records out.
	Contributions []Contribution `json:"contributions"`
	Receipts      []Receipt      `json:"receipts"`
}

// Verify reads an export, and fails unless every signature in it holds.
func Verify(r io.Reader) (Export, error) {
	m, records, err := readExport(r)
	if err != nil {
		return Export{}, err
	}
	network, err := networkOf(m)
	if err != nil {
		return Export{}, err
	}
	verified := Export{
		Model: network.Model, Publisher: m.Publisher.String(), Domain: network.Domain,
		Contributions: record.Tally(records), Receipts: []Receipt{},
	}
	for _, held := range records {
		if held.Receipt != nil {
			verified.Receipts = append(verified.Receipts, *held.Receipt)
		}
	}
	return verified, nil
}
