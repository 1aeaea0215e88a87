//! The keys by which a job steers its placement, read from its PodGroup or from one of its pods.

use sirdar_api::{
    assignment::Malformed,
    core::Meta,
    group::steering::{self, value},
    recovery::{SUB_HEALTHY_STRATEGY, SubHealthyStrategy},
};
use sirdar_npu::{CardUse, Hint};
use sirdar_placement::JobPolicy;

pub fn policy(object: &Meta) -> Result<JobPolicy, String> {
    let get = |key| value(object, key).filter(|value| !value.is_empty());
    if let Some(schema) = get(steering::TOR_AFFINITY).filter(|schema| *schema != "null") {
        let key = steering::TOR_AFFINITY;
        return Err(format!(
            "{key}: {schema} (switch affinity) is not supported; set it to \"null\" or use {}",
            steering::LEVELS
        ));
    }
    let block = |key| {
        let chips = |text: &str| text.parse().ok().filter(|chips| *chips > 0);
        let malformed = |text| Malformed::new(key, text, "a number of chips above 0").to_string();
        get(key).map(|text| chips(text).ok_or_else(|| malformed(text))).transpose()
    };
    let cards = match (get(steering::CARD_STRATEGY), get(steering::DISTRIBUTED)) {
        (Some("card"), _) => Some(CardUse::OneCard),
        (Some("chip") | None, Some("true")) => Some(CardUse::WholeCards),
        (Some("chip"), _) => Some(CardUse::Chips),
        (None, _) => None,
        (Some(other), _) => {
            return Err(Malformed::new(steering::CARD_STRATEGY, other, "chip or card").to_string());
        }
    };
    let hint = get(steering::POLICY).map(Hint::from_policy).transpose();
    Ok(JobPolicy {
        hint: hint.map_err(|unknown| format!("{}: {unknown}", steering::POLICY))?,
        super_pod_block: block(steering::SP_BLOCK)?,
        rack_block: block(steering::RA_BLOCK)?,
        soft_blocks: get(steering::SUPER_POD_AFFINITY).map(|affinity| affinity == "soft"),
        idlest: get(steering::SP_FIT).map(|fit| fit == "idlest"),
        levels: get(steering::LEVELS).map(levels).transpose().map_err(|bad| bad.to_string())?,
        service: get(steering::INFER_SERVICE_ID).map(Into::into),
        avoid_sub_healthy: get(SUB_HEALTHY_STRATEGY).map(|strategy| {
            SubHealthyStrategy::parse(Some(strategy)) != SubHealthyStrategy::Ignore
        }),
        cards,
    })
}

/// The sizes in `level1=2,level2=4`, by level.
fn levels(text: &str) -> Result<Vec<u32>, Malformed> {
    let level = |item: &str| {
        let (level, size) = item.trim().strip_prefix("level")?.split_once('=')?;
        Some((
            level.trim().parse::<usize>().ok()?,
            size.trim().parse().ok().filter(|size| *size > 0)?,
        ))
    };
    let mut levels: Vec<(usize, u32)> =
        text.split(',').map(level).collect::<Option<_>>().unwrap_or_default();
    levels.sort_unstable();
    if levels.is_empty() || !levels.iter().map(|(level, _)| *level).eq(1..=levels.len()) {
        return Err(Malformed::new(
            steering::LEVELS,
            text,
            "like level1=2,level2=4, from level 1 without gaps",
        ));
    }
    Ok(levels.into_iter().map(|(_, size)| size).collect())
}
