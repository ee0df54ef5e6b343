package builtin_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/understudy/understudy/pkg/expr/builtin"
)

func TestHashesAreLowerCaseHex(t *testing.T) {
	assert.Equal(t, "900150983cd24fb0d6963f7d28e17f72", builtin.MD5("abc"))
	assert.Equal(t, "a9993e364706816aba3e25717850c26c9cd0d89d", builtin.SHA1("abc"))
	assert.Equal(t, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", builtin.SHA256("abc"))
}

func TestRoundSendsHalvesAwayFromZero(t *testing.T) {
	for _, c := range []struct {
		value  float64
		places int
		want   float64
	}{{2.5, 0, 3}, {-2.5, 0, -3}, {3.14159, 2, 3.14}, {1250, -2, 1300}, {1.5, 400, 1.5}, {1.5, -400, 0}, {math.MaxFloat64, 2, math.MaxFloat64}} {
		assert.InDelta(t, c.want, builtin.Round(c.value, c.places), 1e-9, "%+v", c)
	}
}

func TestTimeToCronCountsSundayAsZero(t *testing.T) {
	assert.Equal(t, "5 14 1 3 0", builtin.TimeToCron(time.Date(2026, time.March, 1, 14, 5, 0, 0, time.UTC)))
}

func TestServiceAccountIsEmptyForOtherUsers(t *testing.T) {
	for username, want := range map[string]string{"system:serviceaccount:team:robot": "team/robot", "system:serviceaccount:team": "/", "alice": "/"} {
		namespace, name := builtin.ServiceAccount(username)
		assert.Equal(t, want, namespace+"/"+name)
	}
}

func TestGunzipUndoesGzipUpToItsLimit(t *testing.T) {
	packed, err := builtin.Gzip("hello")
	require.NoError(t, err)
	text, err := builtin.Gunzip(packed)
	require.NoError(t, err)
	assert.Equal(t, "hello", text)

	_, err = builtin.Gunzip(packed[:len(packed)-3])
	require.ErrorContains(t, err, "damaged")
	_, err = builtin.Gunzip([]byte("hello"))
	require.EqualError(t, err, "not gzip data")

	packed, err = builtin.Gzip(strings.Repeat("a", builtin.MaxDecompressedSize+1))
	require.NoError(t, err)
	_, err = builtin.Gunzip(packed)
	require.ErrorContains(t, err, "more than")
}

func TestDecodeX509ReadsCertificatesAndRequests(t *testing.T) {
	rsaKey, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	subject := pkix.Name{CommonName: "shop"}
	template := &x509.Certificate{SerialNumber: big.NewInt(7), Subject: subject, NotAfter: time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, rsaKey.Public(), rsaKey)
	require.NoError(t, err)
	fields, err := builtin.DecodeX509(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	require.NoError(t, err)
	assert.Equal(t, "2030-01-01T00:00:00Z", fields["NotAfter"])
	assert.Equal(t, map[string]any{"N": rsaKey.N.String(), "E": 65537.0}, fields["PublicKey"])

	_, otherKey, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	der, err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: subject, DNSNames: []string{"shop.test"}}, otherKey)
	require.NoError(t, err)
	fields, err = builtin.DecodeX509(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})))
	require.NoError(t, err)
	assert.Equal(t, []any{"shop.test"}, fields["DNSNames"])
	assert.Nil(t, fields["PublicKey"])

	for kind, want := range map[string]string{"CERTIFICATE": "malformed", "CERTIFICATE REQUEST": "malformed", "PRIVATE KEY": "neither"} {
		_, err = builtin.DecodeX509(string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: []byte("x")})))
		require.ErrorContains(t, err, want)
	}
}
