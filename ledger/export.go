package ledger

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
	exportFormat   = "gimbal-ledger"
	exportVersion  = 1
	maxExportBytes = 320 << 20 // a full board of the largest records, and the largest manifest
)

type exportFile struct {
	Format   string                             `json:"format"`
	Version  int                                `json:"version"`
	Manifest signed.Value[manifest.Description] `json:"manifest"`
	Records  []*record.Record                   `json:"records"`
}

// WriteExport writes the file that carries a model's public records. Checking it needs nothing else:
// the manifest in it leads from the model's CID to the publisher's key, and from there to each entry.
func WriteExport(w io.Writer, m *manifest.Manifest, records []*record.Record) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(exportFile{Format: exportFormat, Version: exportVersion, Manifest: m.Signed, Records: append([]*record.Record{}, records...)})
}

// readExport returns an export's manifest and records, or an error if any signature in it fails.
func readExport(r io.Reader) (*manifest.Manifest, []*record.Record, error) {
	f, err := decodeExport(r)
	if err != nil {
		return nil, nil, err
	}
	m, err := manifest.Verify(f.Manifest)
	if err != nil {
		return nil, nil, err
	}
	network, err := networkOf(m)
	if err != nil {
		return nil, nil, err
	}
	verifier := record.NewVerifier(network, entryChecker(m))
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

func decodeExport(r io.Reader) (f exportFile, err error) {
	data, err := io.ReadAll(io.LimitReader(r, maxExportBytes+1))
	if err != nil {
		return f, err
	}
	if len(data) > maxExportBytes {
		return f, fmt.Errorf("it is over the limit of %d MiB for an export", maxExportBytes>>20)
	}
	err = json.Unmarshal(data, &f)
	switch {
	case f.Format == exportFormat && f.Version != exportVersion:
		return f, fmt.Errorf("it has format %d and this peernode reads format %d; upgrade peernode", f.Version, exportVersion)
	case err != nil:
		return f, fmt.Errorf("it is not an intact file from `peernode ledger export`, which writes JSON in UTF-8: %w", err)
	case f.Format != exportFormat:
		return f, errors.New("it is not a file from `peernode ledger export`")
	}
	return f, nil
}

// networkOf returns what a model's signatures are bound to.
func networkOf(m *manifest.Manifest) (record.Network, error) {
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

// entryChecker returns the check on a record's proof, which is an entry's grant in JSON.
func entryChecker(m *manifest.Manifest) func(proof []byte) (peer.ID, error) {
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
