package attest_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/gimbal/gimbal/internal/member/attest"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/test/attesttest"
	"github.com/gimbal/gimbal/internal/test/manifesttest"
)

var vendor = sync.OnceValue(attesttest.NewVendor)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want(t testing.TB, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func newVerifier(t testing.TB, name string) attest.Verifier {
	d := manifesttest.Description()
	d.Name, d.Stages[1].Custody, d.Attestation = name, manifest.Attested, attesttest.Policy()
	return attest.Verifier{Manifest: manifesttest.Publish(t, d), Roots: vendor().Roots}
}

func TestOnlyAnAllowedGuestPasses(t *testing.T) {
	v := newVerifier(t, "tiny")
	_, vm := manifesttest.Key("vm")
	for _, technology := range []string{attest.SNP, attest.TDX} {
		for guest, refusal := range map[attesttest.Guest]error{
			{}: nil, {OtherImage: true}: attest.ErrMeasurement, {Debug: true}: attest.ErrDebug, {OldTCB: true}: attest.ErrPlatform,
		} {
			want(t, technology, v.Try(vendor().Machine(technology, guest), vm), refusal)
		}
		shipped := attest.Verifier{Manifest: v.Manifest}
		want(t, technology+" under a test root", shipped.Try(vendor().Machine(technology, attesttest.Guest{}), vm), attest.ErrUnsigned)
	}
	v.Manifest.Attestation.SNP[0].Product = "Genoa"
	want(t, "another product", v.Try(vendor().Machine(attest.SNP, attesttest.Guest{}), vm), attest.ErrUnsigned)
}

func TestAReportIsGoodForOneKeyModelAndChallenge(t *testing.T) {
	v := newVerifier(t, "tiny")
	_, vm := manifesttest.Key("vm")
	_, other := manifesttest.Key("other")
	for _, technology := range []string{attest.SNP, attest.TDX} {
		first, second, later := attest.NewNonce(), attest.NewNonce(), attest.NewNonce()
		both := slices.Concat(first, second)
		e, err := vendor().Machine(technology, attesttest.Guest{})(attest.ReportData(v.Manifest, vm, both))
		must(t, err)
		want(t, "the first of a batch", v.Judge(e, both, vm, first), nil)
		want(t, "the second of a batch", v.Judge(e, both, vm, second), nil)
		want(t, "replayed", v.Judge(e, both, vm, later), attest.ErrBinding)
		want(t, "replayed with the new nonce", v.Judge(e, slices.Concat(both, later), vm, later), attest.ErrBinding)
		want(t, "another peer's", v.Judge(e, both, other, first), attest.ErrBinding)
		want(t, "another model's", newVerifier(t, "other").Judge(e, both, vm, first), attest.ErrBinding)

		old, rebound := attest.ReportData(v.Manifest, vm, both), attest.ReportData(v.Manifest, other, later)
		e.Report = bytes.Replace(e.Report, old[:], rebound[:], 1)
		want(t, "rewritten", v.Judge(e, later, other, later), attest.ErrUnsigned)
	}
}

func TestATDXQuoteNeedsAllOfItsCollateral(t *testing.T) {
	v, nonce := newVerifier(t, "tiny"), attest.NewNonce()
	_, vm := manifesttest.Key("vm")
	whole, err := vendor().Machine(attest.TDX, attesttest.Guest{})(attest.ReportData(v.Manifest, vm, nonce))
	must(t, err)
	for url := range whole.Collateral {
		e := whole
		e.Collateral = maps.Clone(whole.Collateral)
		delete(e.Collateral, url)
		want(t, "without "+url, v.Judge(e, nonce, vm, nonce), attest.ErrUnsigned)
	}
	whole.Report = slices.Concat(whole.Report[:632], make([]byte, 1000)) // It claims that its signature has no bytes.
	want(t, "a false length", v.Judge(whole, nonce, vm, nonce), attest.ErrMalformed)
}

// The seeds answer another challenge, so nothing may pass.
func FuzzEvidence(f *testing.F) {
	v, nonce := newVerifier(f, "tiny"), attest.NewNonce()
	_, vm := manifesttest.Key("vm")
	for _, technology := range []string{attest.SNP, attest.TDX} {
		e, err := vendor().Machine(technology, attesttest.Guest{})([64]byte{})
		must(f, err)
		collateral, err := json.Marshal(e.Collateral)
		must(f, err)
		f.Add(technology, e.Report, e.Certificate, collateral)
	}
	f.Fuzz(func(t *testing.T, technology string, report, certificate, collateral []byte) {
		e := attest.Evidence{Technology: technology, Report: report, Certificate: certificate}
		_ = json.Unmarshal(collateral, &e.Collateral)
		if err := v.Judge(e, nonce, vm, nonce); err == nil || len(err.Error()) > 2000 {
			t.Errorf("got %v", err)
		}
	})
}
