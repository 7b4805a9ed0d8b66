package attest

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/google/go-sev-guest/abi"
	"github.com/google/go-sev-guest/kds"
	"github.com/google/go-sev-guest/proto/sevsnp"
	"github.com/google/go-sev-guest/validate"
	"github.com/google/go-sev-guest/verify"
	"github.com/google/go-sev-guest/verify/trust"

	"github.com/gimbal/gimbal/internal/member/manifest"
)

func (e Evidence) verifySNP(guests []manifest.SNPGuest, roots *Roots, data [64]byte, now time.Time) error {
	report, err := abi.ReportToProto(e.Report)
	if err != nil {
		return because(errMalformed, err)
	}
	// The report says which of the two kinds its signer is.
	attestation := &sevsnp.Attestation{Report: report, CertificateChain: &sevsnp.CertificateChain{VcekCert: e.Certificate, VlekCert: e.Certificate}}
	refusal := fmt.Errorf("%w: its measurement is %x", errMeasurement, report.GetMeasurement())
	for _, guest := range guests {
		if !bytes.Equal(guest.Measurement, report.GetMeasurement()) {
			continue
		}
		err := checkSNP(attestation, guest, roots, data, now)
		if err == nil {
			return nil
		}
		// One image may be listed for several products, and the right product's refusal says the most.
		if errors.Is(refusal, errMeasurement) || errors.Is(refusal, errUnsigned) {
			refusal = err
		}
	}
	return refusal
}

func checkSNP(attestation *sevsnp.Attestation, guest manifest.SNPGuest, roots *Roots, data [64]byte, now time.Time) error {
	trusted := maps.Clone(roots.AMD)
	maps.DeleteFunc(trusted, func(product string, _ []*trust.AMDRootCerts) bool { return !strings.EqualFold(product, guest.Product) })
	if len(trusted) == 0 { // The library would fall back on the roots of every product.
		return errUnsigned
	}
	if err := verify.SnpAttestation(attestation, &verify.Options{DisableCertFetching: true, TrustedRoots: trusted, Now: now}); err != nil {
		return because(errUnsigned, err)
	}
	report := attestation.GetReport()
	if !bytes.Equal(report.GetReportData(), data[:]) {
		return errBinding
	}
	if launch, err := abi.ParseSnpPolicy(report.GetPolicy()); err != nil || launch.Debug {
		return errDebug
	}
	least := kds.TCBParts{BlSpl: guest.MinTCB.Bootloader, TeeSpl: guest.MinTCB.TEE, SnpSpl: guest.MinTCB.SNP, UcodeSpl: guest.MinTCB.Microcode}
	// A host may be trying out newer firmware, and can go back as far as the committed one.
	if committed := kds.DecomposeTCBVersion(kds.TCBVersion(report.GetCommittedTcb())); !kds.TCBPartsLE(least, committed) {
		return fmt.Errorf("%w: its TCB is %+v", errPlatform, committed)
	}
	err := validate.SnpAttestation(attestation, &validate.Options{
		GuestPolicy: abi.SnpPolicy{SMT: true}, VMPL: new(0), MinimumTCB: least, MinimumLaunchTCB: least, PermitProvisionalFirmware: true,
	})
	if err != nil {
		return because(errPlatform, err)
	}
	return nil
}

// snpEvidence takes the signer's certificate from the table that follows the report, or from AMD if the host gave none.
func snpEvidence(raw []byte, product string, fetch fetcher) (Evidence, error) {
	attestation, err := abi.ReportCertsToProto(raw)
	if err != nil {
		return Evidence{}, err
	}
	report, chain := attestation.GetReport(), attestation.GetCertificateChain()
	e := Evidence{Technology: SNP, Report: raw[:abi.ReportSize], Certificate: chain.GetVcekCert()}
	signer, err := abi.ParseSignerInfo(report.GetSignerInfo())
	if err == nil && signer.SigningKey == abi.VlekReportSigner {
		e.Certificate = chain.GetVlekCert()
	} else if err == nil && len(e.Certificate) == 0 {
		var vcek Document
		vcek, err = fetch(kds.VCEKCertURL(product, report.GetChipId(), kds.TCBVersion(report.GetReportedTcb())))
		e.Certificate = vcek.Body
	}
	return e, err
}
