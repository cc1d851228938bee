package shipping_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"dlnode/internal/base/testutil"
)

const apiURL = "https://127.0.0.1:6443"

// An apiServer is Kubernetes' own, on a host of its own. It runs no pods. Its directory has a kubeconfig.
type apiServer struct {
	host       *host
	dir, token string
	transport  *http.Transport
}

// startAPIServer returns one whose namespace enforces the restricted security standard.
func startAPIServer(t *testing.T) *apiServer {
	need(t, "etcd", "kube-apiserver")
	a := &apiServer{host: newHost(t), dir: t.TempDir(), token: rand.Text()}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	testutil.Must(t, err)
	put(t, a.dir, "key", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	put(t, a.dir, "tokens", a.token+",test,test,system:masters\n")
	put(t, a.dir, "kubeconfig", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: test, contexts: [{name: test, context: {cluster: test, user: test}}],
  clusters: [{name: test, cluster: {server: %q, certificate-authority: apiserver.crt}}], users: [{name: test, user: {token: %q}}]}`, apiURL, a.token))

	const etcd = "http://127.0.0.1:2379"
	a.start("etcd", "--data-dir=etcd", "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd)
	health, err := http.NewRequest(http.MethodGet, etcd+"/health", nil)
	testutil.Must(t, err)
	await(t, func() error { _, err := request(a.host.transport(), health); return err })
	a.start("kube-apiserver", "--etcd-servers="+etcd, "--cert-dir=.", "--token-auth-file=tokens",
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
		"--service-account-key-file=key", "--service-account-signing-key-file=key", "--service-account-issuer=test",
		"--disable-admission-plugins=ServiceAccount")
	await(t, func() error {
		own, err := os.ReadFile(filepath.Join(a.dir, "apiserver.crt"))
		if err != nil {
			return err
		}
		a.transport = a.host.transport()
		a.transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		a.transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(own)
		_, err = a.call(http.MethodGet, "/readyz", "")
		return err
	})
	_, err = a.call(http.MethodPost, "/api/v1/namespaces", fmt.Sprintf(
		"apiVersion: v1\nkind: Namespace\nmetadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: restricted}}", namespace))
	testutil.Must(t, err)
	return a
}

// start runs a program beside the server.
func (a *apiServer) start(program string, args ...string) {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = a.dir, []string{}
	a.host.start(cmd)
}

// call takes a body in YAML, or for a patch in JSON.
func (a *apiServer) call(method, path, body string) ([]byte, error) {
	req, err := http.NewRequest(method, apiURL+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"Authorization": {"Bearer " + a.token}, "Content-Type": {"application/yaml"}}
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	return request(a.transport, req)
}

// create validates strictly. The query is added to the request's own.
func (a *apiServer) create(o object, query string) error {
	group, plural := "/apis/"+o.APIVersion, strings.Replace(strings.ToLower(o.Kind), "policy", "policie", 1)+"s"
	if o.APIVersion == "v1" {
		group = "/api/v1"
	}
	_, err := a.call(http.MethodPost, group+"/namespaces/"+namespace+"/"+plural+"?fieldValidation=Strict"+query, o.text)
	return err
}
