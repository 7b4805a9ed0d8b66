package publish

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/custody"
)

var typedPolicy = "\ufeff" + `{"sev_snp": [{"product": "genoa", "measurement": " 0x` + strings.Repeat("Ab ", 48) + `",` + "\r\n" + `"min_tcb": {"snp": 23}}]}`

func TestAPolicyMustPinEverything(t *testing.T) {
	policy, err := parsePolicy([]byte(typedPolicy))
	if must(t, err); policy.SNP[0].Measurement[47] != 0xab || policy.SNP[0].MinTCB.SNP != 23 {
		t.Errorf("read %+v", policy)
	}
	register := `"` + strings.Repeat("00", 48) + `"`
	for words, text := range map[string]string{
		"not JSON":              "measurement = 1",
		"from 1 to 64 guests":   "{}",
		`unknown field "snp_"`:  strings.Replace(typedPolicy, `"snp"`, `"snp_"`, 1),
		"Milan or Genoa":        strings.Replace(typedPolicy, "genoa", "Turin", 1),
		"96 hexadecimal":        strings.Replace(typedPolicy, "Ab ", "", 1),
		"even number":           strings.Replace(typedPolicy, "Ab ", "Ag", 1),
		`"min_tcb"`:             strings.Replace(typedPolicy, "23", "0", 1),
		`three or four "rtmrs"`: `{"tdx": [{"mrtd": ` + register + `}]}`,
		`"min_tee_tcb_svn"`:     `{"tdx": [{"mrtd": ` + register + `, "rtmrs": [` + strings.Repeat(register+",", 2) + register + `]}]}`,
	} {
		_, err := parsePolicy([]byte(text))
		wantError(t, err, words)
	}
}

func FuzzPolicy(f *testing.F) {
	f.Add([]byte(typedPolicy))
	f.Fuzz(func(t *testing.T, data []byte) {
		if policy, err := parsePolicy(data); err == nil && len(policy.SNP)+len(policy.TDX) == 0 {
			t.Error("took a policy that pins nothing")
		}
	})
}

func TestPublishingAnAttestedStage(t *testing.T) {
	o := tinyOptions(t)
	o.Attested, o.Policy, o.Recovery = []int{0, 1}, filepath.Join(t.TempDir(), "policy"), filepath.Join(t.TempDir(), "recovery")
	must(t, os.WriteFile(o.Policy, []byte(typedPolicy), 0o600))
	for words, change := range map[string]func(*Options){
		"out --no-recovery":      func(o *Options) { o.Recovery = "" },
		"give both":              func(o *Options) { o.Policy = "" },
		"not in --open":          func(o *Options) { o.Open = []int{1} },
		"from 0 to 2":            func(o *Options) { o.Attested = []int{3} },
		"leave out --unshielded": func(o *Options) { o.Unshielded = true },
	} {
		bad := o
		change(&bad)
		_, err := Publish(t.Context(), bad)
		wantError(t, err, words)
	}
	p := openOffline(t, o)
	for stage, role := range []custody.Role{custody.AttestedHolder, custody.AttestedHolder, custody.Holder} {
		invitation, err := p.Invite(t.Context(), Offer{Role: custody.Holder, Stage: &stage, Operator: "cloud"})
		if must(t, err); invitation.Role != role || invitation.Operator != "cloud" {
			t.Errorf("stage %d: %+v", stage, invitation.Invite)
		}
	}
}
