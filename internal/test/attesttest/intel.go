package attesttest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"math/big"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/google/go-tdx-guest/abi"
	"github.com/google/go-tdx-guest/pcs"
	"github.com/google/go-tdx-guest/proto/tdx"
	"github.com/google/go-tdx-guest/testing/testdata"

	"github.com/gimbal/gimbal/internal/member/attest"
)

const rootCRL = "https://crl.invalid/root.der"

// intel signs go-tdx-guest's sample quote and collateral again, since that library has no test signer.
type intel struct {
	root, pck  authority
	chain      []byte
	collateral map[string]attest.Document
}

type authority struct {
	*x509.Certificate
	key *ecdsa.PrivateKey
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

// issue makes a root if a is zero.
func (a authority) issue(name string, template x509.Certificate) authority {
	key := newKey()
	template.Subject, template.NotBefore, template.NotAfter = pkix.Name{CommonName: name}, time.Now().Add(-time.Hour), time.Now().AddDate(0, 0, 1)
	if a.key == nil {
		a = authority{&template, key}
	}
	return authority{must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, &template, a.Certificate, key.Public(), a.key)))), key}
}

func (a authority) emptyCRL() []byte {
	list := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: a.NotBefore, NextUpdate: a.NotAfter}
	return must(x509.CreateRevocationList(rand.Reader, list, a.Certificate, a.key))
}

// resign makes a sample document current, and has it call every patch level up to date.
func (a authority) resign(sample []byte, name string) []byte {
	var members map[string]json.RawMessage
	err := json.Unmarshal(sample, &members)
	body := regexp.MustCompile(`svn":\d+`).ReplaceAll(must(members, err)[name], []byte(`svn":0`))
	body = regexp.MustCompile(`"nextUpdate":"[^"]*"`).ReplaceAll(body, fmt.Appendf(nil, `"nextUpdate":%q`, a.NotAfter.Format(time.RFC3339)))
	return fmt.Appendf(nil, `{%q:%s,"signature":"%x"}`, name, body, sign(a.key, body))
}

func sign(key *ecdsa.PrivateKey, message []byte) []byte {
	digest := sha256.Sum256(message)
	r, s, err := ecdsa.Sign(rand.Reader, key, digest[:])
	return slices.Concat(must(r, err).FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32)))
}

func chainOf(authorities ...authority) (chain []byte) {
	for _, a := range authorities {
		chain = append(chain, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.Raw})...)
	}
	return chain
}

func sampleQuote() (*tdx.QuoteV4, *tdx.QEReportCertificationData) {
	quote, _ := must(abi.QuoteToProto(testdata.RawQuote)).(*tdx.QuoteV4)
	return quote, quote.GetSignedData().GetCertificationData().GetQeReportCertificationData()
}

func newIntel() intel {
	_, enclave := sampleQuote()
	block, _ := pem.Decode(enclave.GetPckCertificateChainData().GetPckCertChain())
	sample := must(x509.ParseCertificate(block.Bytes))
	ca := x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign, CRLDistributionPoints: []string{rootCRL}}
	root := authority{}.issue("Intel SGX Root CA", ca)
	platform, signer := root.issue("Intel SGX PCK Platform CA", ca), root.issue("Intel SGX TCB Signing", x509.Certificate{})
	pck := platform.issue("Intel SGX PCK Certificate", x509.Certificate{ExtraExtensions: sample.Extensions})
	issued := func(header string, by authority, body []byte) attest.Document {
		return attest.Document{Header: map[string][]string{header + "-Issuer-Chain": {url.QueryEscape(string(chainOf(by, root)))}}, Body: body}
	}
	tcbInfo := pcs.TcbInfoURL(must(pcs.PckCertificateExtensions(sample)).FMSPC)
	return intel{root: root, pck: pck, chain: chainOf(pck, platform, root), collateral: map[string]attest.Document{
		tcbInfo:                   issued("Tcb-Info", signer, signer.resign(testdata.TcbInfoBody, "tcbInfo")),
		pcs.QeIdentityURL():       issued("Sgx-Enclave-Identity", signer, signer.resign(testdata.QeIdentityBody, "enclaveIdentity")),
		pcs.PckCrlURL("platform"): issued("Sgx-Pck-Crl", platform, platform.emptyCRL()),
		rootCRL:                   {Body: root.emptyCRL()},
	}}
}

func (g Guest) teeTCB() []byte { return append([]byte{g.patchLevel()}, make([]byte, 15)...) }

func (i intel) quote(g Guest, data [64]byte) attest.Evidence {
	quote, enclave := sampleQuote()
	body, zero := quote.GetTdQuoteBody(), make([]byte, 48)
	body.ReportData, body.TeeTcbSvn, body.MrTd, body.Rtmrs = data[:], g.teeTCB(), zero, [][]byte{zero, zero, g.measurement(), zero}
	if g.Debug {
		body.TdAttributes[0] |= 1
	}
	key, signed := newKey(), quote.GetSignedData()
	signed.EcdsaAttestationKey = must(key.PublicKey.Bytes())[1:]
	signed.Signature = sign(key, slices.Concat(must(abi.HeaderToAbiBytes(quote.GetHeader())), must(abi.TdQuoteBodyToAbiBytes(body))))
	vouched := sha256.Sum256(slices.Concat(signed.GetEcdsaAttestationKey(), enclave.GetQeAuthData().GetData()))
	enclave.QeReport.ReportData = slices.Concat(vouched[:], make([]byte, 32))
	enclave.QeReportSignature = sign(i.pck.key, must(abi.EnclaveReportToAbiBytes(enclave.GetQeReport())))
	chain := enclave.GetPckCertificateChainData()
	growth := uint32(len(i.chain)) - chain.GetSize() // It wraps round, and so do the sums.
	chain.PckCertChain = i.chain
	chain.Size += growth
	signed.CertificationData.Size += growth
	quote.SignedDataSize += growth
	return attest.Evidence{Technology: attest.TDX, Report: must(abi.QuoteToAbiBytes(quote)), Collateral: i.collateral}
}
