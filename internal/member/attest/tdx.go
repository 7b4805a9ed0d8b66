package attest

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/go-tdx-guest/abi"
	"github.com/google/go-tdx-guest/pcs"
	"github.com/google/go-tdx-guest/proto/tdx"
	"github.com/google/go-tdx-guest/validate"
	"github.com/google/go-tdx-guest/verify"

	"github.com/gimbal/gimbal/internal/member/manifest"
)

const (
	intelRootCRL = "https://certificates.trustedservices.intel.com/IntelSGXRootCA.der"
	tdDebugBit   = 1
)

func parseQuote(raw []byte) (*tdx.QuoteV4, error) {
	parsed, err := abi.QuoteToProto(raw)
	if err != nil {
		return nil, because(errMalformed, err)
	}
	quote, ok := parsed.(*tdx.QuoteV4)
	if !ok {
		return nil, errMalformed
	}
	return quote, nil
}

func (e Evidence) verifyTDX(guests []manifest.TDXGuest, roots *Roots, data [64]byte, now time.Time) error {
	quote, err := parseQuote(e.Report)
	if err != nil {
		return err
	}
	body := quote.GetTdQuoteBody()
	at := slices.IndexFunc(guests, func(g manifest.TDXGuest) bool {
		return bytes.Equal(g.MRTD, body.GetMrTd()) &&
			slices.EqualFunc(g.RTMRs, body.GetRtmrs()[:len(g.RTMRs)], func(a manifest.Hex, b []byte) bool { return bytes.Equal(a, b) })
	})
	if at < 0 {
		return fmt.Errorf("%w: its mrtd is %x and its rtmrs are %x", errMeasurement, body.GetMrTd(), body.GetRtmrs())
	}
	// Only the collateral shows that the enclave which signed the quote is Intel's, and not the host's own.
	options := &verify.Options{GetCollateral: true, CheckRevocations: true, Getter: brought(e.Collateral), TrustedRoots: roots.Intel, Now: now}
	if err := verify.TdxQuote(quote, options); err != nil {
		return because(errUnsigned, err)
	}
	if !bytes.Equal(body.GetReportData(), data[:]) {
		return errBinding
	}
	if body.GetTdAttributes()[0]&tdDebugBit != 0 {
		return errDebug
	}
	if err := validate.TdxQuote(quote, &validate.Options{TdQuoteBodyOptions: validate.TdQuoteBodyOptions{MinimumTeeTcbSvn: guests[at].MinTCB}}); err != nil {
		return because(errPlatform, err)
	}
	return nil
}

// brought answers the library's requests from a stranger's collateral.
type brought map[string]Document

// Get leaves only the signed member in a JSON document. The library checks the signature on the member of that exact
// name, but decodes every member that has the name in any letter case, so an unsigned one could override it.
func (b brought) Get(url string) (map[string][]string, []byte, error) {
	document, ok := b[url]
	if !ok {
		return nil, nil, fmt.Errorf("the peer did not bring %s", url)
	}
	var members map[string]json.RawMessage
	if json.Unmarshal(document.Body, &members) != nil {
		return document.Header, document.Body, nil // A revocation list is DER.
	}
	name := "tcbInfo"
	if url == pcs.QeIdentityURL() {
		name = "enclaveIdentity"
	}
	return document.Header, fmt.Appendf(nil, `{%q:%s,"signature":%s}`, name, members[name], members["signature"]), nil
}

// tdxEvidence adds Intel's collateral for the platform that made a quote.
func tdxEvidence(raw []byte, fetch fetcher) (Evidence, error) {
	quote, err := parseQuote(raw)
	if err != nil {
		return Evidence{}, err
	}
	block, _ := pem.Decode(quote.GetSignedData().GetCertificationData().GetQeReportCertificationData().GetPckCertificateChainData().GetPckCertChain())
	if block == nil {
		return Evidence{}, errors.New("the quote has no certificate; the host must register its platform with Intel")
	}
	pck, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return Evidence{}, err
	}
	platform, err := pcs.PckCertificateExtensions(pck)
	if err != nil {
		return Evidence{}, err
	}
	e := Evidence{Technology: TDX, Report: raw, Collateral: map[string]Document{}}
	for _, url := range []string{pcs.TcbInfoURL(platform.FMSPC), pcs.QeIdentityURL(), pcs.PckCrlURL("platform"), intelRootCRL} {
		if e.Collateral[url], err = fetch(url); err != nil {
			return Evidence{}, err
		}
	}
	return e, nil
}
