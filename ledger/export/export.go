// Package export writes and checks the file that carries a model's public records. Checking it needs nothing else:
// the manifest in it leads from the model's CID to the publisher's key, and from there to each entry.
package export

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/ledger/record"
)

const (
	formatName = "gimbal-ledger"
	version    = 1
	maxBytes   = 320 << 20 // a full board of the largest records, and the largest manifest
)

type file struct {
	Format   string                             `json:"format"`
	Version  int                                `json:"version"`
	Manifest signed.Value[manifest.Description] `json:"manifest"`
	Records  []*record.Record                   `json:"records"`
}

// Write writes an export.
func Write(w io.Writer, m *manifest.Manifest, records []*record.Record) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(file{Format: formatName, Version: version, Manifest: m.Signed, Records: append([]*record.Record{}, records...)})
}

// Read returns an export's manifest and records, or an error if any signature in it fails.
func Read(r io.Reader) (*manifest.Manifest, []*record.Record, error) {
	f, err := decode(r)
	if err != nil {
		return nil, nil, err
	}
	m, err := manifest.Verify(f.Manifest)
	if err != nil {
		return nil, nil, err
	}
	network, err := Network(m)
	if err != nil {
		return nil, nil, err
	}
	verifier := record.NewVerifier(network, EntryChecker(m))
	board := record.NewBoard(verifier) // so that a repeated record counts once
	for i, r := range f.Records {
		if err = verifier.Record(r); err == nil {
			_, err = board.Restore(r)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("record %d of %d: %w", i+1, len(f.Records), err)
		}
	}
	return m, board.Records(), nil
}

func decode(r io.Reader) (f file, err error) {
	data, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if err != nil {
		return f, err
	}
	if len(data) > maxBytes {
		return f, fmt.Errorf("it is over the limit of %d MiB for an export", maxBytes>>20)
	}
	err = json.Unmarshal(data, &f)
	switch {
	case f.Format == formatName && f.Version != version:
		return f, fmt.Errorf("it has format %d and this peernode reads format %d; upgrade peernode", f.Version, version)
	case err != nil:
		return f, fmt.Errorf("it is not an intact file from `peernode ledger export`, which writes JSON in UTF-8: %w", err)
	case f.Format != formatName:
		return f, errors.New("it is not a file from `peernode ledger export`")
	}
	return f, nil
}

// Network returns what a model's signatures are bound to.
func Network(m *manifest.Manifest) (record.Network, error) {
	network := record.Network{Model: m.CID.String()}
	if m.Chain == nil {
		return network, nil
	}
	contract, err := record.ParseAddress(m.Chain.Contract)
	if err != nil {
		return network, fmt.Errorf("the manifest's contract: %w", err)
	}
	network.Domain = record.Domain{ChainID: m.Chain.ID, Contract: contract}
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
