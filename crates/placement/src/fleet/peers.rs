//! Which pods each affinity term selects, and in which topology domains they are.
//!
//! Equal terms are stored once and counted as pods come and go, so testing a node is a look-up.
//! Terms and pods find each other through one label that the term requires, its anchor.

use foldhash::{HashMap, HashSet};

use super::{Fleet, Pod, PodId};
use crate::{
    Labels, Name, PodSpec, PodTerm, Selector, Test, selects,
    slab::{Id, Slab},
};

pub(crate) type TermId = Id<Term>;

#[derive(Default)]
pub(crate) struct Peers {
    pub terms: Slab<Term>,
    ids: HashMap<Definition, TermId>,
    /// By label key and value, for the keys that terms have been anchored on.
    anchors: HashMap<Name, HashMap<Name, Anchored>>,
    unanchored: Vec<TermId>,
    namespaces: HashMap<Name, Labels>,
}

pub(crate) struct Term {
    definition: Definition,
    anchor: Option<(Name, Name)>,
    users: u32,
    pub selected: HashSet<PodId>,
    /// Seated pods that it selects, by domain.
    pub present: HashMap<Name, i32>,
    /// Seated pods that have it as anti-affinity, by domain.
    pub repelling: HashMap<Name, i32>,
}

/// A pod's own terms, in the order of its [`PeerRules`](crate::PeerRules).
#[derive(Default)]
pub(crate) struct Ties {
    pub affinity: Vec<TermId>,
    pub anti_affinity: Vec<TermId>,
    pub preferred: Vec<TermId>,
    pub spread: Vec<TermId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Definition {
    /// A pod is selected if it matches all of these.
    matchers: Vec<Matcher>,
    topology_key: Name,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Matcher {
    selector: Option<Selector>,
    namespaces: Vec<Name>,
    namespace_selector: Option<Selector>,
}

#[derive(Default)]
struct Anchored {
    terms: Vec<TermId>,
    pods: HashSet<PodId>,
}

impl Ties {
    pub fn all(&self) -> impl Iterator<Item = TermId> {
        self.affinity
            .iter()
            .chain(&self.anti_affinity)
            .chain(&self.preferred)
            .chain(&self.spread)
            .copied()
    }
}

impl Term {
    pub fn topology_key(&self) -> &Name {
        &self.definition.topology_key
    }

    /// The selected pods in the same domain as a node with these labels.
    pub fn present_at(&self, labels: &Labels) -> i32 {
        self.count_at(&self.present, labels)
    }

    pub fn repels_from(&self, labels: &Labels) -> bool {
        self.count_at(&self.repelling, labels) > 0
    }

    fn count_at(&self, counts: &HashMap<Name, i32>, labels: &Labels) -> i32 {
        if counts.is_empty() {
            return 0;
        }
        labels.get(self.topology_key()).and_then(|domain| counts.get(domain)).copied().unwrap_or(0)
    }
}

impl Matcher {
    fn new(term: &PodTerm, owner: &PodSpec) -> Self {
        let own = term.namespaces.is_empty() && term.namespace_selector.is_none();
        Self {
            selector: term.selector.clone(),
            namespaces: if own { vec![owner.namespace.clone()] } else { term.namespaces.clone() },
            namespace_selector: term.namespace_selector.clone(),
        }
    }
}

impl Peers {
    /// Counts a pod in or out of the domains of a node with these labels.
    pub fn count(&mut self, pod: &Pod, labels: &Labels, change: i32) {
        for &term in &pod.selected_by {
            let term = &mut self.terms[term];
            adjust(&mut term.present, labels.get(&term.definition.topology_key), change);
        }
        for &term in pod.ties.iter().flat_map(|ties| &ties.anti_affinity) {
            let term = &mut self.terms[term];
            adjust(&mut term.repelling, labels.get(&term.definition.topology_key), change);
        }
    }

    fn matches(&self, definition: &Definition, pod: &PodSpec) -> bool {
        definition.matchers.iter().all(|matcher| {
            let by_labels = |selector: &Selector| {
                selects(selector, &self.namespaces.get(&pod.namespace).cloned().unwrap_or_default())
            };
            (matcher.namespaces.contains(&pod.namespace)
                || matcher.namespace_selector.as_ref().is_some_and(by_labels))
                && matcher.selector.as_ref().is_some_and(|selector| selects(selector, &pod.labels))
        })
    }

    /// Of the labels that a definition requires, the one that the fewest terms are anchored on.
    fn choose_anchor(&self, definition: &Definition) -> Option<(Name, Name)> {
        let requirements =
            definition.matchers.iter().flat_map(|matcher| matcher.selector.iter().flatten());
        let required = requirements.filter_map(|requirement| match &requirement.test {
            Test::In(values) if values.len() == 1 => {
                Some((requirement.key.clone(), values[0].clone()))
            }
            _ => None,
        });
        required.min_by_key(|(key, value)| {
            self.anchors
                .get(key)
                .and_then(|values| values.get(value))
                .map_or(0, |anchored| anchored.terms.len())
        })
    }

    fn edit_anchor(&mut self, (key, value): &(Name, Name), edit: impl FnOnce(&mut Anchored)) {
        if let Some(values) = self.anchors.get_mut(key) {
            let anchored = values.entry(value.clone()).or_default();
            edit(anchored);
            if anchored.terms.is_empty() && anchored.pods.is_empty() {
                values.remove(value);
            }
        }
    }
}

fn adjust(counts: &mut HashMap<Name, i32>, domain: Option<&Name>, change: i32) {
    let Some(domain) = domain else { return };
    let count = counts.entry(domain.clone()).or_default();
    *count += change;
    if *count == 0 {
        counts.remove(domain);
    }
}

impl Fleet {
    /// Enters a pod that has no seat: the terms that select it, and its own.
    pub fn tie(&mut self, id: PodId) {
        self.find_selecting_terms(id);
        let spec = &self.pods[id].spec;
        let single = |term: &PodTerm| Definition {
            matchers: vec![Matcher::new(term, spec)],
            topology_key: term.topology_key.clone(),
        };
        let mut lists: [Vec<Definition>; 4] = Default::default();
        lists[1] = spec.peers.anti_affinity.iter().map(single).collect();
        if spec.bound.is_none() && spec.group.is_some() {
            // As in kube-scheduler, a peer counts for affinity only if it matches all the terms.
            let all: Vec<_> =
                spec.peers.affinity.iter().map(|term| Matcher::new(term, spec)).collect();
            let joint = |term: &PodTerm| Definition {
                matchers: all.clone(),
                topology_key: term.topology_key.clone(),
            };
            lists[0] = spec.peers.affinity.iter().map(joint).collect();
            lists[2] = spec.peers.preferred.iter().map(|(_, term)| single(term)).collect();
            lists[3] = (spec.peers.spread.iter())
                .map(|spread| {
                    let (selector, topology_key) =
                        (spread.selector.clone(), spread.topology_key.clone());
                    single(&PodTerm { selector, topology_key, ..PodTerm::default() })
                })
                .collect();
        }
        if lists.iter().any(|list| !list.is_empty()) {
            let [affinity, anti_affinity, preferred, spread] = lists.map(|list| {
                list.into_iter().map(|definition| self.acquire_term(definition)).collect()
            });
            self.pods[id].ties =
                Some(Box::new(Ties { affinity, anti_affinity, preferred, spread }));
        }
    }

    /// Undoes [`tie`](Self::tie) for a pod that has no seat.
    pub fn untie(&mut self, id: PodId) {
        self.forget_selecting_terms(id);
        for term in self.pods[id].ties.take().unwrap_or_default().all() {
            self.release_term(term);
        }
    }

    /// Sets the labels of a namespace, and returns whether any term may select other pods now.
    pub fn set_namespace(&mut self, name: &str, labels: Labels) -> bool {
        let before = match labels.iter().next() {
            None => self.peers.namespaces.remove(name),
            Some(_) => self.peers.namespaces.insert(name.into(), labels.clone()),
        };
        let mut matchers = self.peers.ids.keys().flat_map(|definition| &definition.matchers);
        if before.unwrap_or_default() == labels
            || !matchers.any(|matcher| matcher.namespace_selector.is_some())
        {
            return false;
        }
        for id in self.pods.ids() {
            if *self.pods[id].spec.namespace == *name {
                let seat = self.lift(id);
                self.forget_selecting_terms(id);
                self.find_selecting_terms(id);
                seat.into_iter().for_each(|seat| self.put(id, seat));
            }
        }
        true
    }

    fn find_selecting_terms(&mut self, id: PodId) {
        let (peers, pod) = (&mut self.peers, &mut self.pods[id]);
        let mut candidates = peers.unanchored.clone();
        for label in pod.spec.labels.iter() {
            peers.edit_anchor(label, |anchored| {
                anchored.pods.insert(id);
                candidates.extend(&anchored.terms);
            });
        }
        for term in candidates {
            if peers.matches(&peers.terms[term].definition, &pod.spec) {
                peers.terms[term].selected.insert(id);
                pod.selected_by.push(term);
            }
        }
    }

    fn forget_selecting_terms(&mut self, id: PodId) {
        let (peers, pod) = (&mut self.peers, &mut self.pods[id]);
        for label in pod.spec.labels.iter() {
            peers.edit_anchor(label, |anchored| _ = anchored.pods.remove(&id));
        }
        for term in std::mem::take(&mut pod.selected_by) {
            peers.terms[term].selected.remove(&id);
        }
    }

    fn acquire_term(&mut self, definition: Definition) -> TermId {
        if let Some(&id) = self.peers.ids.get(&definition) {
            self.peers.terms[id].users += 1;
            return id;
        }
        let anchor = self.peers.choose_anchor(&definition);
        let (selected, present, repelling) = Default::default();
        let term = Term {
            definition: definition.clone(),
            anchor: anchor.clone(),
            users: 1,
            selected,
            present,
            repelling,
        };
        let id = self.peers.terms.insert(term);
        let mut candidates = Vec::new();
        if let Some(anchor) = &anchor {
            self.index_pods_by(&anchor.0);
            self.peers.edit_anchor(anchor, |anchored| {
                anchored.terms.push(id);
                candidates.extend(&anchored.pods);
            });
        } else {
            self.peers.unanchored.push(id);
            candidates = self.pods.ids();
        }
        candidates.retain(|&pod| self.peers.matches(&definition, &self.pods[pod].spec));
        let term = &mut self.peers.terms[id];
        for pod in candidates {
            term.selected.insert(pod);
            self.pods[pod].selected_by.push(id);
            let domain = self.pods[pod]
                .node()
                .and_then(|node| self.nodes[node].spec.labels.get(&definition.topology_key));
            adjust(&mut term.present, domain, 1);
        }
        self.peers.ids.insert(definition, id);
        id
    }

    fn release_term(&mut self, id: TermId) {
        self.peers.terms[id].users -= 1;
        if self.peers.terms[id].users > 0 {
            return;
        }
        let term = self.peers.terms.remove(id);
        self.peers.ids.remove(&term.definition);
        match &term.anchor {
            Some(anchor) => self
                .peers
                .edit_anchor(anchor, |anchored| anchored.terms.retain(|&other| other != id)),
            None => self.peers.unanchored.retain(|&other| other != id),
        }
        for pod in term.selected {
            self.pods[pod].selected_by.retain(|other| *other != id);
        }
        self.loosened += 1;
    }

    fn index_pods_by(&mut self, key: &Name) {
        self.peers.anchors.entry(key.clone()).or_insert_with(|| {
            let mut values = HashMap::<Name, Anchored>::default();
            for (id, pod) in self.pods.iter() {
                if let Some(value) = pod.spec.labels.get(key) {
                    values.entry(value.clone()).or_default().pods.insert(id);
                }
            }
            values
        });
    }
}
