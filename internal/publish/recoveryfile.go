package publish

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/base/bom"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/transform"
)

const (
	recoveryVersion = 1
	recoveryForm    = `{"gimbal_recovery": 1, "model": "...", "seed": "...", "check": "..."}`
)

// recoveryFile may be printed and typed in again, so its seed is hexadecimal and has a check.
type recoveryFile struct {
	Version int    `json:"gimbal_recovery"`
	Model   string `json:"model"`
	Seed    string `json:"seed"`
	Check   string `json:"check"`
}

func seedCheck(seed *transform.Secret) string {
	sum := sha256.Sum256(append([]byte("gimbal/recovery/1\x00"), seed[:]...))
	return hex.EncodeToString(sum[:4])
}

func saveRecovery(path string, m *manifest.Manifest, seed *transform.Secret) error {
	return atomicfile.WriteJSON(path, recoveryFile{recoveryVersion, m.CID.String(), hex.EncodeToString(seed[:]), seedCheck(seed)})
}

// asWritten undoes the spaces and capitals of someone who typed a value in.
func asWritten(typed string) string { return strings.ToLower(strings.Join(strings.Fields(typed), "")) }

// loadSeed reads the given recovery file, or else the one that publish left beside the publisher's folder.
func (p *Publisher) loadSeed(path string) (*transform.Secret, error) {
	if p.Manifest.Untrained {
		return nil, errBorn
	}
	if path == "" {
		path = RecoveryPath(filepath.Join(string(p.dir), ".."))
		if _, err := os.Stat(path); err != nil {
			return nil, fmt.Errorf("there is no %s; give --recovery the file that `peernode publish` wrote, wherever you keep it; without one, nothing can be recovered", path)
		}
	}
	return loadRecovery(path, p.Manifest)
}

func loadRecovery(path string, m *manifest.Manifest) (*transform.Secret, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the recovery file: %w", err)
	}
	var file recoveryFile
	defer clear(data)
	if json.Unmarshal(bom.Decode(data), &file) != nil || file.Version == 0 { // A JSON error could quote the seed.
		return nil, fmt.Errorf("%s is not a whole recovery file, which is %s and nothing else; check its commas and quotes, or give the one that `peernode publish` wrote", path, recoveryForm)
	}
	typed, err := hex.DecodeString(asWritten(file.Seed))
	switch {
	case file.Version != recoveryVersion:
		return nil, fmt.Errorf("%s has format %d; upgrade peernode", path, file.Version)
	case asWritten(file.Model) != m.CID.String():
		return nil, fmt.Errorf("%s is mistyped or for another publication: its model should be %s; give the one that was written with this publisher's folder", path, m.CID)
	case err != nil || len(typed) != len(transform.Secret{}) || seedCheck((*transform.Secret)(typed)) != asWritten(file.Check):
		return nil, fmt.Errorf("the seed in %s does not match its check; look for a typing mistake", path)
	}
	return (*transform.Secret)(typed), nil
}
