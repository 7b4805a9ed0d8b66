package publish

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/gimbal/gimbal/internal/base/bom"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

// readPolicy checks the options for attested stages. It returns nil if there are none.
func (o Options) readPolicy() (*manifest.Policy, error) {
	switch {
	case len(o.Attested) == 0 && o.Policy == "":
		return nil, nil
	case len(o.Attested) == 0 || o.Policy == "":
		return nil, errors.New("--attested names stages and --policy the VMs that may hold them; give both")
	case o.Recovery == "":
		return nil, errors.New("--attested needs a recovery file, since a VM keeps its stage only in memory and one power cut can take every copy; leave out --no-recovery")
	case o.Unshielded && slices.Contains(o.Attested, 0):
		return nil, errors.New("an attested entry is shielded, whoever hosts it; leave out --unshielded")
	}
	data, err := os.ReadFile(o.Policy)
	if err != nil {
		return nil, fmt.Errorf("--policy: %w", err)
	}
	policy, err := parsePolicy(data)
	if err != nil {
		return nil, fmt.Errorf("--policy %s: %w; docs/reference/attestation.md has an example", o.Policy, err)
	}
	policy.Published = time.Now().UTC().Truncate(time.Second)
	return policy, nil
}

// parsePolicy refuses an unknown name, since a misspelt minimum would be no minimum.
func parsePolicy(data []byte) (*manifest.Policy, error) {
	var plain json.RawMessage
	if err := json.Unmarshal(bom.Decode(data), &plain); err != nil {
		return nil, fmt.Errorf("it is not JSON (%w)", err)
	}
	decoder, policy := json.NewDecoder(bytes.NewReader(plain)), &manifest.Policy{}
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(policy); err != nil {
		return nil, err
	}
	return policy, policy.Validate()
}
