#!/bin/sh
# Replaces the pods that differ from the StatefulSet in kubernetes.yaml, one at a time. Arguments go to kubectl:
#
#     kubectl apply -n shop -f deploy/kubernetes.yaml
#     sh deploy/kubernetes-rollout.sh -n shop
#
# It evicts pods, and never deletes one. The API server checks each eviction against the disruption
# budget, and refuses to take a ready pod while another is down. It is safe to interrupt, and to run again.
set -eu

# Without the budget, every eviction would succeed at once.
namespace=$(kubectl "$@" get poddisruptionbudget dlnode -o 'jsonpath={.metadata.namespace}')
if ! kubectl "$@" auth can-i --quiet create pods --subresource=eviction; then
	echo "you may not evict pods in $namespace" >&2
	exit 1
fi

for_set='{.metadata.generation}:{.status.observedGeneration}:{.status.updateRevision}:{.spec.replicas}:{.status.updatedReplicas}:{.status.readyReplicas}'
while :; do
	state=$(kubectl "$@" get statefulset dlnode -o "jsonpath=$for_set")
	IFS=: read -r generation observed revision replicas updated ready <<-END
		$state
	END
	if [ "$observed" = "$generation" ]; then
		if [ "$updated" = "$replicas" ] && [ "$ready" = "$replicas" ]; then
			echo "all $replicas pods are up to date and ready"
			exit 0
		fi
		echo "of $replicas pods, ${updated:-0} are up to date and ${ready:-0} ready"
		outdated=$(kubectl "$@" get pods -l "app.kubernetes.io/name=dlnode,controller-revision-hash,controller-revision-hash!=$revision" \
			-o 'jsonpath={.items[*].metadata.name}')
		for pod in $outdated; do
			if printf '{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "%s"}}' "$pod" |
				kubectl "$@" create --raw "/api/v1/namespaces/$namespace/pods/$pod/eviction" -f - >/dev/null; then
				echo "evicted $pod"
				break
			fi
		done
	fi
	sleep 2
done
