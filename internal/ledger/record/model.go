package record

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/manifest"
)

// NetworkOf returns what a model's signatures are bound to.
func NetworkOf(m *manifest.Manifest) (Network, error) {
	network := Network{Model: m.CID.String()}
	if m.Chain == nil {
		return network, nil
	}
	contract, err := ParseAddress(m.Chain.Contract)
	if err != nil {
		return network, fmt.Errorf("the manifest's contract: %w", err)
	}
	network.Domain = Domain{ChainID: m.Chain.ID, Contract: contract}
	return network, nil
}

// EntryChecker returns the check on a record's proof, which is an entry's grant in JSON.
func EntryChecker(m *manifest.Manifest) func(proof []byte) (peer.ID, error) {
	return func(proof []byte) (peer.ID, error) {
		var grant custody.Grant
		if err := json.Unmarshal(proof, &grant); err != nil {
			return "", err
		}
		member, err := grant.Verify(m)
		if err == nil && !member.IsEntry() {
			return "", errors.New("its grant is not for stage 0")
		}
		return member.ID, err
	}
}
