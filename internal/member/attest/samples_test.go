package attest_test

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	snpdata "github.com/google/go-sev-guest/verify/testdata"
	"github.com/google/go-tdx-guest/pcs"
	tdxtest "github.com/google/go-tdx-guest/testing"
	tdxdata "github.com/google/go-tdx-guest/testing/testdata"

	"github.com/gimbal/gimbal/internal/member/attest"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

// The libraries' samples came from real processors, and their certificates were current then.
var sampled = time.Date(2023, time.July, 1, 0, 0, 0, 0, time.UTC)

// AMD's own root vouches for the sample, which then fails only because its guest had debugging on.
func TestAMDsSample(t *testing.T) {
	e, err := attest.SNPEvidence(snpdata.AttestationBytes, "Milan", func(url string) (attest.Document, error) {
		if !strings.Contains(url, "/Milan/3ac3fe21") || !strings.HasSuffix(url, "?blSPL=2&teeSPL=0&snpSPL=5&ucodeSPL=68") {
			t.Errorf("asked for %s", url)
		}
		return attest.Document{Body: snpdata.VcekBytes}, nil
	})
	must(t, err)
	policy := &manifest.Policy{SNP: []manifest.SNPGuest{{Product: "genoa", Measurement: e.Report[0x90:0xc0]}, {Product: "milan", Measurement: e.Report[0x90:0xc0]}}}
	data := [64]byte{1, 2, 3, 4, 5}
	want(t, "as it is", e.Verify(policy, data, sampled), attest.ErrDebug)
	want(t, "for other data", e.Verify(policy, [64]byte{}, sampled), attest.ErrBinding)
	want(t, "when its certificate has expired", e.Verify(policy, data, sampled.AddDate(10, 0, 0)), attest.ErrUnsigned)
	e.Report = slices.Clone(e.Report)
	e.Report[10] &^= 8
	want(t, "with its debug bit cleared", e.Verify(policy, data, sampled), attest.ErrUnsigned)
	for _, product := range []string{"Milan", "Genoa"} {
		if roots := attest.VendorRoots().AMD[product]; len(roots) != 2 || roots[0].ProductCerts.Ask == nil || roots[1].ProductCerts.Asvk == nil {
			t.Errorf("%s lacks a root for VCEKs or for VLEKs", product)
		}
	}
}

// Intel's own root vouches for the sample, which then fails only because the collateral lists no TCB so old.
func TestIntelsSample(t *testing.T) {
	e, err := attest.TDXEvidence(tdxdata.RawQuote, func(url string) (d attest.Document, err error) {
		d.Header, d.Body, err = tdxtest.TestGetter.Get(url)
		return d, err
	})
	must(t, err)
	field := func(at int) manifest.Hex { return e.Report[at : at+48] }
	policy := &manifest.Policy{TDX: []manifest.TDXGuest{{MRTD: field(184), RTMRs: []manifest.Hex{field(376), field(424), field(472)}, MinTCB: make([]byte, 16)}}}
	refused := func(now time.Time, words string) {
		t.Helper()
		if err := e.Verify(policy, [64]byte(e.Report[568:]), now); !errors.Is(err, attest.ErrUnsigned) || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
	refused(sampled, "no matching TCB level")
	refused(sampled.AddDate(0, 2, 0), "expired")
	policy.Published = sampled.AddDate(0, 2, 0) // A clock that is set back does not revive the collateral.
	refused(sampled, "expired")
	policy.Published = time.Time{}

	// Beside the signed member, an unsigned one in another letter case calls every level up to date.
	url := pcs.TcbInfoURL("50806f000000")
	document := e.Collateral[url]
	lax := regexp.MustCompile(`svn":\d+`).ReplaceAll(bytes.Replace(document.Body, []byte(`{"tcbInfo"`), []byte(`,"TCBINFO"`), 1), []byte(`svn":0`))
	document.Body = slices.Concat(bytes.TrimRight(document.Body, "}\n"), lax)
	e.Collateral[url] = document
	refused(sampled, "no matching TCB level")
}

func TestDocumentsAreKeptWhileTheVendorIsDown(t *testing.T) {
	answers := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		select {
		case body := <-answers:
			w.Header().Set("TCB-Info-Issuer-Chain", "chain")
			_, _ = w.Write([]byte(body))
		default:
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	now := sampled
	fetch := attest.Remembering(attest.Download, func() time.Time { return now }, new(sync.WaitGroup))
	answers <- strings.Repeat("x", 1<<20)
	for _, words := range []string{"too large", "503"} {
		if _, err := fetch(server.URL); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
	get := func() string {
		document, err := fetch(server.URL)
		if err != nil || len(document.Header) != 1 || document.Header["Tcb-Info-Issuer-Chain"] == nil {
			t.Fatalf("got %+v, %v", document, err)
		}
		return string(document.Body)
	}
	answers <- "old"
	first := get()
	now = now.Add(2 * time.Hour)
	if whileDown := get(); first != "old" || whileDown != "old" {
		t.Errorf("got %q and %q", first, whileDown)
	}
	answers <- "new"
	for deadline := time.Now().Add(time.Minute); get() != "new"; time.Sleep(20 * time.Millisecond) {
		if now = now.Add(2 * time.Hour); time.Now().After(deadline) {
			t.Fatal("the document was never fetched again")
		}
	}
}
