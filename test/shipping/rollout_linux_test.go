package shipping_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dlnode/internal/base/testutil"
)

const (
	podsPath   = "/api/v1/namespaces/" + namespace + "/pods"
	setPath    = "/apis/apps/v1/namespaces/" + namespace + "/statefulsets/dlnode"
	budgetPath = "/apis/policy/v1/namespaces/" + namespace + "/poddisruptionbudgets/dlnode"
)

// A resource has the fields of a pod, a StatefulSet and a disruption budget that the test reads.
type resource struct {
	Metadata struct {
		Name, DeletionTimestamp string
		Generation              int
	}
	Spec struct {
		NodeName   string
		Containers []struct{ Image string }
	}
	Status struct {
		Conditions                         []struct{ Type, Status string }
		ObservedGeneration, CurrentHealthy int
		DisruptedPods                      map[string]string
	}
	Items []resource
}

func (r resource) ready() bool {
	return slices.Contains(r.Status.Conditions, struct{ Type, Status string }{"Ready", "True"})
}

func (r resource) up() bool { return r.ready() && r.Metadata.DeletionTimestamp == "" }

// A kubelet stands in for those of all nodes. It runs nothing, and only reports on pods.
type kubelet struct {
	t      *testing.T
	api    *apiServer
	broken []string // pods that do not become ready
}

func (k *kubelet) get(path string) (r resource) {
	body, err := k.api.call(http.MethodGet, path, "")
	testutil.Must(k.t, err)
	testutil.Must(k.t, json.Unmarshal(body, &r))
	return r
}

func (k *kubelet) change(method, path, body string) {
	_, err := k.api.call(method, path, body)
	testutil.Must(k.t, err)
}

// step moves each pod on by one state, and returns how many were up. It fails the test if a working pod is being stopped while another is down.
func (k *kubelet) step() (up int) {
	pods := k.get(podsPath).Items
	for _, pod := range pods {
		if pod.up() {
			up++
		}
	}
	for _, pod := range pods {
		name := pod.Metadata.Name
		path, healthy := podsPath+"/"+name, !slices.Contains(k.broken, name)
		switch {
		case pod.Metadata.DeletionTimestamp != "":
			if pod.ready() && up < 2 {
				k.t.Fatalf("%s is being stopped, which leaves %d of 3 pods up", name, up)
			}
			// A real pod takes longer to stop than the budget's controller to notice.
			if k.get(budgetPath).Status.DisruptedPods[name] == "" {
				k.change(http.MethodDelete, path+"?gracePeriodSeconds=0", "")
			}
		case pod.Spec.NodeName == "":
			k.change(http.MethodPost, path+"/binding", fmt.Sprintf("{apiVersion: v1, kind: Binding, metadata: {name: %s}, target: {name: node}}", name))
		case pod.ready() != healthy:
			status := map[bool]string{true: "True", false: "False"}[healthy]
			k.change(http.MethodPatch, path+"/status", fmt.Sprintf(`{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": %q}]}}`, status))
		}
	}
	return up
}

func (k *kubelet) runUntil(what string, holds func(up int) bool) {
	k.t.Helper()
	await(k.t, func() error {
		if !holds(k.step()) {
			return errors.New(what)
		}
		return nil
	})
}

// Kubernetes' own controllers act on the manifest.
func TestRolloutTakesNoSecondPodDown(t *testing.T) {
	t.Parallel()
	need(t, "kube-controller-manager", "kubectl")
	api := startAPIServer(t)
	for _, o := range manifest(t) {
		await(t, func() error { return api.create(o, "") })
	}
	api.start("kube-controller-manager", "--kubeconfig=kubeconfig", "--controllers=statefulset,disruption", "--leader-elect=false", "--secure-port=0")
	k := &kubelet{t: t, api: api}

	// No member is ready alone, so a new group and a wholly stopped one need all their pods at once.
	allAreCreated := func() {
		k.broken = []string{"dlnode-0", "dlnode-1", "dlnode-2"}
		k.runUntil("three pods before any is ready", func(up int) bool { return up == 0 && len(k.get(podsPath).Items) == 3 })
		k.broken = nil
		k.runUntil("three ready pods", func(up int) bool { return up == 3 && k.get(budgetPath).Status.CurrentHealthy == 3 })
	}
	allAreCreated()
	k.broken = []string{"dlnode-0"}
	k.runUntil("the budget to miss a pod", func(int) bool { return k.get(budgetPath).Status.CurrentHealthy == 2 })

	k.change(http.MethodPatch, setPath, `{"spec": {"template": {"spec": {"containers": [{"name": "dlnode", "image": "dlnode:next"}]}}}}`)
	k.runUntil("the controller to see the change", func(int) bool {
		set := k.get(setPath)
		return set.Status.ObservedGeneration == set.Metadata.Generation
	})
	k.step()

	script := exec.Command("sh", "-c", `exec sh "$0" --kubeconfig=kubeconfig -n `+namespace+` >rollout.log 2>&1`, filepath.Join(clone(t), "deploy/kubernetes-rollout.sh"))
	script.Dir, script.Env = api.dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + api.dir}
	put(t, api.dir, "rollout.log", "")
	api.host.start(script)
	says := func(text string) func(int) bool {
		return func(int) bool { return strings.Contains(read(t, api.dir, "rollout.log"), text) }
	}
	k.runUntil("a refused eviction", says("disruption budget"))
	k.broken = nil
	k.runUntil("the end of the rollout", says("all 3 pods are up to date"))
	testutil.Must(t, script.Wait())
	for _, pod := range k.get(podsPath).Items {
		if !pod.up() || pod.Spec.Containers[0].Image != "dlnode:next" {
			t.Errorf("after the rollout: %+v", pod)
		}
	}

	k.change(http.MethodDelete, podsPath+"?gracePeriodSeconds=0", "")
	allAreCreated()
}
